// Package runid makes run ids. An id names the run's lane, and sorts by time within it.
package runid

import (
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"strconv"
	"strings"
	"time"
)

var encoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// New returns the id of a run on a run lane.
func New(lane int) string { return "r" + strconv.Itoa(lane) + "-" + unique() }

// External returns the id of a run that only the ledger has.
func External() string { return "x-" + unique() }

// unique is 48 bits of time and 72 random ones.
func unique() string {
	var id [17]byte
	binary.BigEndian.PutUint64(id[:], uint64(time.Now().UnixMilli()))
	_, _ = rand.Read(id[8:]) // it never fails
	return encoding.EncodeToString(id[2:])
}

// Lane returns the run lane that an id names, if it names one.
func Lane(id string) (int, bool) {
	prefix, _, _ := strings.Cut(id, "-")
	digits, ok := strings.CutPrefix(prefix, "r")
	lane, err := strconv.Atoi(digits)
	return lane, ok && err == nil && lane >= 0
}
