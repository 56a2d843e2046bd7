package pricing

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/money"
)

// Catalog is a dated price table in the format of genai-prices, less what Stipend does not read.
type Catalog struct {
	Date      string            `json:"date"`
	Source    string            `json:"source"`
	Providers []CatalogProvider `json:"providers"`
}

// CatalogProvider lists one provider's models. The first that matches a name prices it.
type CatalogProvider struct {
	ID        string         `json:"id"`
	Fallbacks []string       `json:"fallback_model_providers,omitempty"`
	Models    []CatalogModel `json:"models"`
}

// CatalogModel keeps its prices unparsed until they are asked for.
type CatalogModel struct {
	ID            string          `json:"id"`
	Match         match           `json:"match"`
	ContextWindow int64           `json:"context_window,omitempty"`
	Prices        json.RawMessage `json:"prices"`
	Variants      json.RawMessage `json:"price_variants,omitempty"`
}

type match struct {
	Equals     string  `json:"equals,omitempty"`
	StartsWith string  `json:"starts_with,omitempty"`
	EndsWith   string  `json:"ends_with,omitempty"`
	Contains   string  `json:"contains,omitempty"`
	Regex      string  `json:"regex,omitempty"`
	Or         []match `json:"or,omitempty"`
	And        []match `json:"and,omitempty"`
}

// lookahead is the one construct in the catalogue's patterns that package regexp lacks.
var lookahead = regexp.MustCompile(`^\^\(\?!(.*)\)$`)

func (m *match) matches(name string) bool {
	switch {
	case m.Or != nil:
		return slices.ContainsFunc(m.Or, func(m match) bool { return m.matches(name) })
	case m.And != nil:
		return !slices.ContainsFunc(m.And, func(m match) bool { return !m.matches(name) })
	case m.Regex != "":
		pattern, want := m.Regex, true
		if negated := lookahead.FindStringSubmatch(pattern); negated != nil {
			pattern, want = "^(?:"+negated[1]+")", false
		}
		got, err := regexp.MatchString(pattern, name)
		return err == nil && got == want
	case m.StartsWith != "":
		return strings.HasPrefix(name, strings.ToLower(m.StartsWith))
	case m.EndsWith != "":
		return strings.HasSuffix(name, strings.ToLower(m.EndsWith))
	case m.Contains != "":
		return strings.Contains(name, strings.ToLower(m.Contains))
	}
	return strings.EqualFold(name, m.Equals)
}

// ParseCatalog reads a table that [Catalog.Marshal] wrote.
func ParseCatalog(data []byte) (*Catalog, error) {
	catalog := new(Catalog)
	if err := json.Unmarshal(data, catalog); err != nil {
		return nil, err
	}
	if len(catalog.Providers) == 0 || catalog.Date == "" {
		return nil, errors.New("not a price table: write one with `stipend prices import`")
	}
	return catalog, nil
}

// ImportCatalog reads the data.json of genai-prices, and checks every price in it.
func ImportCatalog(data []byte, date time.Time, source string) (*Catalog, error) {
	catalog := &Catalog{Date: date.Format(time.DateOnly), Source: source}
	if err := json.Unmarshal(data, &catalog.Providers); err != nil {
		return nil, fmt.Errorf("not the data.json of genai-prices, which is a list of providers: %w", err)
	}
	models := 0
	for _, provider := range catalog.Providers {
		for _, model := range provider.Models {
			if _, err := model.price(); err != nil {
				return nil, fmt.Errorf("%s/%s: %w", provider.ID, model.ID, err)
			}
			models++
		}
	}
	if models == 0 {
		return nil, errors.New("it lists no model")
	}
	return catalog, nil
}

// Marshal writes one model a line, so that an update reads well as a diff.
func (c *Catalog) Marshal() ([]byte, error) {
	data, err := json.Marshal(c)
	return append(bytes.ReplaceAll(data, []byte(`{"id":`), []byte("\n"+`{"id":`)), '\n'), err
}

// Provider returns a provider's models, or nil.
func (c *Catalog) Provider(id string) *CatalogProvider {
	if i := slices.IndexFunc(c.Providers, func(p CatalogProvider) bool { return p.ID == id }); i >= 0 {
		return &c.Providers[i]
	}
	return nil
}

var compactDate = regexp.MustCompile(`-(20\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])($|[-:])`)

// Find prices a provider's model. It returns nil if the table has no token price for it.
func (c *Catalog) Find(providerID, name string) *Price {
	provider := c.Provider(providerID)
	if provider == nil {
		return nil
	}
	name = strings.ToLower(name)
	for _, name := range []string{name, compactDate.ReplaceAllString(name, "-$1-$2-$3$4")} {
		for _, id := range append([]string{providerID}, provider.Fallbacks...) {
			if model := c.Provider(id).find(name); model != nil {
				price, err := model.price()
				if err != nil || !price.Lists[0].Rates[Input].Set {
					return nil
				}
				price.Version = c.Date
				return price
			}
		}
	}
	return nil
}

func (p *CatalogProvider) find(name string) *CatalogModel {
	if p == nil {
		return nil
	}
	if i := slices.IndexFunc(p.Models, func(m CatalogModel) bool { return m.Match.matches(name) }); i >= 0 {
		return &p.Models[i]
	}
	return nil
}

type conditional struct {
	When       map[string]string
	Prices     map[string]json.RawMessage
	Constraint struct {
		StartDate string `json:"start_date"`
		StartTime string `json:"start_time"`
		EndTime   string `json:"end_time"`
	}
}

func (m *CatalogModel) price() (*Price, error) {
	price := &Price{Entry: m.ID, ContextWindow: m.ContextWindow, ServiceTiers: map[string][]Dated{}}
	lists := m.Prices
	if !bytes.HasPrefix(lists, []byte("[")) {
		lists = fmt.Appendf(nil, `[{"prices":%s}]`, lists)
	}
	for _, raw := range []json.RawMessage{lists, m.Variants} {
		var entries []conditional
		if err := json.Unmarshal(raw, &entries); raw != nil && err != nil {
			return nil, err
		}
		for _, entry := range entries {
			dated, err := entry.dated()
			if err != nil {
				return nil, err
			}
			if entry.When == nil {
				price.Lists = append(price.Lists, dated)
			} else if tier := entry.When["service_tier"]; tier != "" && len(entry.When) == 1 {
				price.ServiceTiers[tier] = append(price.ServiceTiers[tier], dated)
			}
		}
	}
	if len(price.Lists) == 0 {
		return nil, errors.New("no prices")
	}
	return price, nil
}

func (c *conditional) dated() (dated Dated, err error) {
	if date := c.Constraint.StartDate; date != "" {
		dated.From, err = time.Parse(time.DateOnly, date)
	} else if c.Constraint.StartTime != "" {
		if dated.DailyStart, err = timeOfDay(c.Constraint.StartTime); err == nil {
			dated.DailyEnd, err = timeOfDay(c.Constraint.EndTime)
		}
	}
	if err != nil {
		return dated, err
	}
	for class := range classes {
		key, per := class.String()+"_mtok", money.Whole
		if class >= WebSearch {
			key, per = [...]string{"web_searches", "storage_searches", "requests"}[class-WebSearch]+"_kcount", money.Whole/1000
		}
		if raw := c.Prices[key]; raw != nil && string(raw) != "null" {
			if dated.Rates[class], err = parseRate(raw, per); err != nil {
				return dated, fmt.Errorf("%s: %w", key, err)
			}
		}
	}
	if c.When == nil && len(c.Prices) == 0 { // how the catalogue writes a free model
		dated.Rates[Input].Set, dated.Rates[Output].Set = true, true
	}
	return dated, nil
}

func timeOfDay(text string) (time.Duration, error) {
	t, err := time.Parse(time.RFC3339, "2000-01-01T"+text)
	return t.Sub(t.Truncate(24 * time.Hour)), err
}

func parseRate(raw json.RawMessage, scale money.Fraction) (Rate, error) {
	var tiered struct {
		Base  json.Number
		Tiers []struct {
			Start int64
			Price json.Number
		}
	}
	if !bytes.HasPrefix(raw, []byte("{")) {
		tiered.Base = json.Number(raw)
	} else if err := json.Unmarshal(raw, &tiered); err != nil {
		return Rate{}, err
	}
	base, err := money.ParseUp(tiered.Base.String())
	rate := Rate{Set: true, Base: scale.OfUp(base)}
	for _, tier := range tiered.Tiers {
		price, tierErr := money.ParseUp(tier.Price.String())
		rate.Steps, err = append(rate.Steps, Step{tier.Start, scale.OfUp(price)}), errors.Join(err, tierErr)
	}
	return rate, err
}
