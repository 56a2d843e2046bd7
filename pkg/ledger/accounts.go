package ledger

import (
	"fmt"
	"math"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stipend-run/stipend/pkg/calendar"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/principal"
)

// The periods of an account, in the order of [pb.Period].
const (
	day = iota
	week
	month
	lifetime
	periods
)

func periodOf(i int) pb.Period { return pb.Period(i + 1) }

// PeriodName gives a period as configuration and messages spell it.
func PeriodName(p pb.Period) string {
	return strings.ToLower(strings.TrimPrefix(p.String(), "PERIOD_"))
}

// Caps are an account's ceilings for a day, a week, a month and its lifetime.
type Caps struct {
	Limits            [periods]money.Amount
	Zone              string
	RequestsPerMinute int32
}

// NoCaps limits nothing.
var NoCaps = Caps{Limits: [periods]money.Amount{money.Unlimited, money.Unlimited, money.Unlimited, money.Unlimited}}

// ParseCaps reads the amounts of caps that a user wrote.
func ParseCaps(c *pb.Caps) (Caps, error) {
	caps := Caps{Limits: NoCaps.Limits, Zone: c.GetTimeZone(), RequestsPerMinute: c.GetRequestsPerMinute()}
	for i, text := range [periods]string{c.GetDay(), c.GetWeek(), c.GetMonth(), c.GetLifetime()} {
		if text == "" {
			continue
		}
		var err error
		if caps.Limits[i], err = money.Parse(text); err != nil {
			return NoCaps, fmt.Errorf("%s: %w", PeriodName(periodOf(i)), err)
		}
	}
	return caps, nil
}

// Proto is the inverse of [ParseCaps].
func (c Caps) Proto() *pb.Caps {
	var text [periods]string
	for i, limit := range c.Limits {
		if limit != money.Unlimited {
			text[i] = limit.String()
		}
	}
	return &pb.Caps{Day: text[day], Week: text[week], Month: text[month], Lifetime: text[lifetime], TimeZone: c.Zone, RequestsPerMinute: c.RequestsPerMinute}
}

// Caps returns the caps in force: those set through the API, or else the configured ones.
func (s *State) Caps(rules *Rules, account principal.Path) Caps {
	set := s.data.GetAccounts()[string(account)].GetCaps()
	if set == nil {
		return rules.Caps(account)
	}
	caps, _ := ParseCaps(set) // Apply has checked them
	return caps
}

// Window is one period of an account, as it stands.
type Window struct {
	Account principal.Path
	Period  pb.Period
	Cap     money.Amount
	// Start and End are Unix nanoseconds. A lifetime has neither.
	Start, End int64
	Balance    *pb.Balance
	// opening says that the previous window is over, and this one is not in the journal yet.
	opening bool
}

// Left is the cap less what is spent or unconfirmed.
func (w *Window) Left() money.Amount {
	if w.Cap == money.Unlimited {
		return money.Unlimited
	}
	return w.Cap - used(w.Balance)
}

// Resets is when the window ends, or nil.
func (w *Window) Resets() *timestamppb.Timestamp {
	if w.Period == pb.Period_PERIOD_LIFETIME {
		return nil
	}
	return timestamppb.New(time.Unix(0, w.End))
}

// Windows returns an account's day, week, month and lifetime at a time.
func (s *State) Windows(now time.Time, rules *Rules, account principal.Path) (windows [periods]Window) {
	caps, stored := s.Caps(rules, account), s.data.GetAccounts()[string(account)].GetWindows()
	for i := range windows {
		var current *pb.AccountState_Window
		if i < len(stored) {
			current = stored[i]
		}
		w := Window{Account: account, Period: periodOf(i), Cap: caps.Limits[i], Start: current.GetStart(), End: current.GetEnd(), Balance: current.GetBalance()}
		if i != lifetime && now.UnixNano() >= w.End {
			// A change of time zone waits for the old window to end, so it frees no money.
			start, end := bounds(now.In(rules.Zone(caps.Zone)), i)
			w.Start, w.End, w.Balance, w.opening = max(start.UnixNano(), w.End), end.UnixNano(), nil, true
		}
		windows[i] = w
	}
	return windows
}

func bounds(now time.Time, period int) (start, end time.Time) {
	year, mon, date := now.Date()
	midnight := func(mon time.Month, date int) time.Time { return calendar.Midnight(year, mon, date, now.Location()) }
	switch period {
	case week:
		monday := calendar.Monday(now)
		return midnight(mon, monday), midnight(mon, monday+7)
	case month:
		return midnight(mon, 1), midnight(mon+1, 1)
	}
	return midnight(mon, date), midnight(mon, date+1)
}

// chain is every window above a run.
type chain [principal.Levels][periods]Window

func (s *State) chain(now time.Time, rules *Rules, run *pb.RunAccount) (c chain) {
	for i, account := range principal.Path(run.GetOpened().GetPrincipal()).Accounts() {
		c[i] = s.Windows(now, rules, account)
	}
	return c
}

// tightest returns the window with the least left.
func (c *chain) tightest() *Window {
	least := &c[0][0]
	for i := range c {
		for j := range c[i] {
			if c[i][j].Left() <= least.Left() {
				least = &c[i][j]
			}
		}
	}
	return least
}

// crowded returns a window in which open holds leave no room for the amount, or nil.
func (c *chain) crowded(amount money.Amount) *Window {
	for i := range c {
		for j := range c[i] {
			if w := &c[i][j]; amount > w.Left()-money.Amount(w.Balance.GetHeld()) {
				return w
			}
		}
	}
	return nil
}

// openings records the windows that a hold is the first to use.
func (c *chain) openings() (events []*pb.Event) {
	for i := range c {
		var windows []*pb.WindowsOpened_Window
		for j := range c[i] {
			if w := &c[i][j]; w.opening {
				windows = append(windows, &pb.WindowsOpened_Window{Period: w.Period, Start: timestamppb.New(time.Unix(0, w.Start)), End: w.Resets()})
			}
		}
		if account := c[i][0].Account; windows != nil {
			events = append(events, &pb.Event{Tenant: account.Tenant(), Kind: &pb.Event_WindowsOpened{
				WindowsOpened: &pb.WindowsOpened{Account: string(account), Windows: windows},
			}})
		}
	}
	return events
}

// crossings reports the thresholds that more spending on a hold takes its accounts past.
func (s *State) crossings(now time.Time, rules *Rules, hold *pb.HoldState, more money.Amount) (events []*pb.Event) {
	if len(rules.Thresholds) == 0 || more <= 0 {
		return nil
	}
	for _, account := range principal.Path(hold.GetPrincipal()).Accounts() {
		for _, w := range s.Windows(now, rules, account) {
			if w.Cap == money.Unlimited || hold.GetTime() < w.Start {
				continue
			}
			for _, threshold := range rules.Thresholds {
				if mark, before := threshold.OfUp(w.Cap), used(w.Balance); before < mark && before+more >= mark {
					events = append(events, &pb.Event{Tenant: account.Tenant(), Kind: &pb.Event_ThresholdCrossed{ThresholdCrossed: &pb.ThresholdCrossed{
						Account: string(account), Period: w.Period, Threshold: threshold.String(), Cap: w.Cap.String(), Used: (before + more).String(),
					}}})
				}
			}
		}
	}
	return events
}

func (s *State) account(path string) *pb.AccountState {
	account := s.data.GetAccounts()[path]
	if account == nil {
		account = &pb.AccountState{Windows: make([]*pb.AccountState_Window, periods)}
		for i := range periods {
			account.Windows[i] = &pb.AccountState_Window{Balance: &pb.Balance{}}
		}
		account.Windows[lifetime].End = math.MaxInt64
		s.data.Accounts[path] = account
	}
	return account
}
