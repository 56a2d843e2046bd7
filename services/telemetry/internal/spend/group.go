package spend

import (
	"cmp"
	"slices"
	"time"

	"github.com/stipend-run/stipend/pkg/calendar"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
)

// grouping says which charges share a row.
type grouping struct {
	// unit is a dimension of time, or unspecified.
	unit pb.SpendDimension
	zone *time.Location
	// levels is how much of a principal tells rows apart.
	levels                           int
	provider, model, tier, tool, run bool
}

func groupingOf(req *pb.GetSpendRequest) (g grouping, err error) {
	name := cmp.Or(req.GetTimeZone(), "UTC")
	if g.zone, err = time.LoadLocation(name); err != nil || name == "Local" {
		return g, rpc.Invalid("time zone %.60q is not an IANA name such as Europe/Paris", name)
	}
	for _, by := range slices.Compact(slices.Sorted(slices.Values(req.GetGroupBy()))) {
		switch by {
		case pb.SpendDimension_SPEND_DIMENSION_HOUR, pb.SpendDimension_SPEND_DIMENSION_DAY, pb.SpendDimension_SPEND_DIMENSION_WEEK, pb.SpendDimension_SPEND_DIMENSION_MONTH:
			if g.unit != pb.SpendDimension_SPEND_DIMENSION_UNSPECIFIED {
				return g, rpc.Invalid("group by only one of hour, day, week and month")
			}
			g.unit = by
		case pb.SpendDimension_SPEND_DIMENSION_TENANT, pb.SpendDimension_SPEND_DIMENSION_PROJECT, pb.SpendDimension_SPEND_DIMENSION_PRINCIPAL:
			if g.levels != 0 {
				return g, rpc.Invalid("group by only one of tenant, project and principal")
			}
			g.levels = int(by-pb.SpendDimension_SPEND_DIMENSION_TENANT) + 1
		case pb.SpendDimension_SPEND_DIMENSION_PROVIDER:
			g.provider = true
		case pb.SpendDimension_SPEND_DIMENSION_MODEL:
			g.model = true
		case pb.SpendDimension_SPEND_DIMENSION_TIER:
			g.tier = true
		case pb.SpendDimension_SPEND_DIMENSION_TOOL:
			g.tool = true
		case pb.SpendDimension_SPEND_DIMENSION_RUN:
			g.run = true
		default:
			return g, rpc.Invalid("%v is not a dimension to group by", by)
		}
	}
	return g, nil
}

// labels are what a row keeps of a series.
type labels struct {
	principal, provider, model, tier, tool string
	simulated                              bool
}

func (g grouping) labels(s series) labels {
	keep := func(wanted bool, value string) string {
		if wanted {
			return value
		}
		return ""
	}
	l := labels{"", keep(g.provider, s.provider()), keep(g.model, s.model), keep(g.tier, s.tier), keep(g.tool, s.tool), s.simulated()}
	if g.levels > 0 {
		l.principal = string(principal.Path(s.principal).Accounts()[g.levels-1])
	}
	return l
}

// periodStart returns the start, in Unix seconds, of the period that a quarter is in.
func (g grouping) periodStart(q int64) int64 {
	at := time.Unix(0, q*quarter).In(g.zone)
	year, month, day := at.Date()
	switch g.unit {
	case pb.SpendDimension_SPEND_DIMENSION_UNSPECIFIED:
		return 0
	case pb.SpendDimension_SPEND_DIMENSION_HOUR:
		return at.Unix() - int64(at.Minute())*60
	case pb.SpendDimension_SPEND_DIMENSION_WEEK:
		day = calendar.Monday(at)
	case pb.SpendDimension_SPEND_DIMENSION_MONTH:
		day = 1
	default:
	}
	return calendar.Midnight(year, month, day, g.zone).Unix()
}

func (g grouping) periodName(start time.Time) string {
	switch start = start.In(g.zone); g.unit {
	case pb.SpendDimension_SPEND_DIMENSION_HOUR:
		return start.Format("2006-01-02T15:04Z07:00")
	case pb.SpendDimension_SPEND_DIMENSION_MONTH:
		return start.Format("2006-01")
	default:
		return start.Format(time.DateOnly)
	}
}
