package simulator

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
)

var criterion = regexp.MustCompile(`"(\w+)": 0 to (\d+)`)

// IsJudging reports whether a request is a judge's.
func IsJudging(r *Request) bool { return strings.Contains(r.System, `"scores": {`) }

// Vote answers a judge's request with the same share of the scale for every criterion.
func Vote(r *Request, share float64, reason string) Reply {
	scores := map[string]int{}
	for _, match := range criterion.FindAllStringSubmatch(r.System, -1) {
		scale, _ := strconv.Atoi(match[2])
		scores[match[1]] = int(share * float64(scale))
	}
	text, _ := json.Marshal(object{"reason": reason, "scores": scores})
	return Reply{Text: string(text)}
}
