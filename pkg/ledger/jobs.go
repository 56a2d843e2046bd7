package ledger

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// A job key outlives its run by a day, so there may be millions. They are packed, oldest first, into
// the state's one field of bytes, which the collector need not scan and a checkpoint only copies.
//
// A job is the digest of its tenant and key, the digest of what it stands for, when it expires,
// what its closed run left unspent, and its run's id after that id's length.
const (
	requestAt = digestBytes
	expiresAt = requestAt + digestBytes
	leftAt    = expiresAt + 8
	lengthAt  = leftAt + 8
	runAt     = lengthAt + 2

	digestBytes = 16
)

type digest = [digestBytes]byte

// job is a view of the packed bytes, until the next one is added.
type job []byte

func (j job) key() digest     { return digest(j[:requestAt]) }
func (j job) request() digest { return digest(j[requestAt:expiresAt]) }
func (j job) expires() int64  { return int64(binary.LittleEndian.Uint64(j[expiresAt:])) }
func (j job) left() int64     { return int64(binary.LittleEndian.Uint64(j[leftAt:])) }
func (j job) size() int       { return runAt + int(binary.LittleEndian.Uint16(j[lengthAt:])) }
func (j job) runID() string   { return string(j[runAt:j.size()]) }

func (j job) setLeft(left int64) { binary.LittleEndian.PutUint64(j[leftAt:], uint64(left)) }

// free lets the key be taken again at once.
func (j job) free() { clear(j[expiresAt:leftAt]) }

// jobIndex finds the newest job of each key, by its offset from the first job that there ever was.
type jobIndex struct {
	offsets map[digest]int
	// dropped counts the bytes that have expired.
	dropped int
}

func digestOf(data []byte) digest {
	sum := sha256.Sum256(data)
	return digest(sum[:digestBytes])
}

// requestOf identifies what a job key stands for.
func requestOf(opened *pb.RunOpened) digest {
	return digestOf(slices.Concat([]byte{byte(opened.GetKind())}, []byte(opened.GetPrincipal()), []byte{0}, opened.GetJobDigest()))
}

func keyOf(opened *pb.RunOpened) digest {
	return digestOf([]byte(Scoped(tenantOf(opened.GetPrincipal()), opened.GetJobKey())))
}

// job returns the job that has a run's key, or nil. It may have expired.
func (s *State) job(opened *pb.RunOpened) job {
	if opened.GetJobKey() == "" {
		return nil
	}
	offset, ok := s.jobs.offsets[keyOf(opened)]
	if !ok {
		return nil
	}
	return s.data.GetJobs()[offset-s.jobs.dropped:]
}

func (s *State) addJob(runID string, opened *pb.RunOpened) {
	key, request := keyOf(opened), requestOf(opened)
	s.jobs.offsets[key] = s.jobs.dropped + len(s.data.GetJobs())
	packed := append(append(s.data.Jobs, key[:]...), request[:]...)
	packed = binary.LittleEndian.AppendUint64(packed, uint64(opened.GetJobExpires().AsTime().UnixNano()))
	packed = binary.LittleEndian.AppendUint64(packed, 0)
	s.data.Jobs = append(binary.LittleEndian.AppendUint16(packed, uint16(len(runID))), runID...)
}

func (s *State) expireJobs(now int64) {
	for oldest := job(s.data.GetJobs()); len(oldest) > 0 && oldest.expires() <= now; oldest = s.data.GetJobs() {
		if s.jobs.offsets[oldest.key()] == s.jobs.dropped { // or else the key has been taken again
			delete(s.jobs.offsets, oldest.key())
		}
		s.data.Jobs, s.jobs.dropped = oldest[oldest.size():], s.jobs.dropped+oldest.size()
	}
}

// indexJobs follows a restore.
func (s *State) indexJobs() error {
	const usualBytes = runAt + 27
	packed := s.data.GetJobs()
	s.jobs = jobIndex{offsets: make(map[digest]int, len(packed)/usualBytes)}
	for offset := 0; offset < len(packed); offset += job(packed[offset:]).size() {
		next := job(packed[offset:])
		if len(next) < runAt || len(next) < next.size() {
			return fmt.Errorf("%w: its job keys are cut short", ErrCorrupt)
		}
		s.jobs.offsets[next.key()] = offset
	}
	return nil
}
