package eval

import (
	"fmt"
	"html"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

// The plot's frame. The legend is to its right, since close points would hide each other's labels.
const plotLeft, plotRight, plotTop, plotBottom, plotWidth, plotHeight = 70.0, 590.0, 50.0, 410.0, 920, 470

var colors = []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b8860b", "#3a9ad0", "#555555"}

// axis maps values to pixels.
type axis struct{ low, high, from, to float64 }

func (a axis) at(value float64) float64 {
	return a.from + (min(max(value, a.low), a.high)-a.low)/(a.high-a.low)*(a.to-a.from)
}

// axes fit every interval: the resolved rate in steps of 5%, and the logarithm of the cost. What is free stands at the left edge.
func axes(points []Summary) (x, y axis) {
	x, y = axis{math.Inf(1), math.Inf(-1), plotLeft, plotRight}, axis{0.95, 1, plotBottom, plotTop}
	for _, s := range points {
		if y.low = min(y.low, math.Floor(s.Rate.Low*20)/20); s.PerTask.Low > 0 {
			x.low, x.high = min(x.low, math.Log10(s.PerTask.Low)-0.35), max(x.high, math.Log10(s.PerTask.High)+0.35)
		}
	}
	if x.low > x.high {
		x.low, x.high = -6, -3
	}
	return x, y
}

// WritePlot draws cost against quality as SVG, with both confidence intervals of each strategy.
func (r *Report) WritePlot(w io.Writer) error {
	points := slices.DeleteFunc(slices.Clone(r.shown()), func(s Summary) bool { return s.Rate == nil })
	x, y := axes(points)
	var svg strings.Builder
	line := func(color string, x1, y1, x2, y2 float64) {
		fmt.Fprintf(&svg, `<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" stroke="%s"/>`+"\n", x1, y1, x2, y2, color)
	}
	text := func(left, top float64, attributes, words string) {
		fmt.Fprintf(&svg, `<text x="%.1f" y="%.1f" %s>%s</text>`+"\n", left, top, attributes, html.EscapeString(show.Line(words)))
	}
	mark := func(i int, left, top float64) {
		fmt.Fprintf(&svg, `<circle cx="%.1f" cy="%.1f" r="8" fill="%s"/>`+"\n", left, top, colors[i%len(colors)])
		text(left, top+3.5, `text-anchor="middle" font-size="10" fill="white"`, fmt.Sprint(i+1))
	}
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#222">
<rect width="100%%" height="100%%" fill="white"/>`+"\n", plotWidth, max(plotHeight, int(plotTop)+36*len(points)))
	title := fmt.Sprintf("Cost against quality on %d tasks, with 95%% confidence intervals", r.Done)
	if r.Simulated {
		title += " (simulated)"
	}
	text(plotLeft, 28, `font-size="15" font-weight="bold"`, title)
	text((plotLeft+plotRight)/2, plotBottom+42, `text-anchor="middle"`, "Cost a task in "+r.Currency+", checks included (log scale)")
	text(-(plotTop+plotBottom)/2, 20, `text-anchor="middle" transform="rotate(-90)"`, "Resolved")

	for share := 100; float64(share) >= math.Round(y.low*100); share -= 5 + 5*count(y.low < 0.5) {
		line("#ddd", plotLeft, y.at(float64(share)/100), plotRight, y.at(float64(share)/100))
		text(plotLeft-8, y.at(float64(share)/100)+4, `text-anchor="end"`, fmt.Sprint(share, "%"))
	}
	for power := math.Floor(x.low); power <= x.high; power++ {
		for _, digit := range []float64{1, 2, 5} {
			if tick := power + math.Log10(digit); tick >= x.low && tick <= x.high && (digit == 1 || x.high-x.low < 2.5) {
				line("#ddd", x.at(tick), plotTop, x.at(tick), plotBottom)
				text(x.at(tick), plotBottom+18, `text-anchor="middle"`, fmt.Sprintf("%.*f", max(0, int(-power)), math.Pow(10, tick)))
			}
		}
	}
	for i, s := range points {
		left, top, row := x.at(math.Log10(s.PerTask.Value)), y.at(s.Rate.Value), plotTop+8+36*float64(i)
		line(colors[i%len(colors)], x.at(math.Log10(s.PerTask.Low)), top, x.at(math.Log10(s.PerTask.High)), top)
		line(colors[i%len(colors)], left, y.at(s.Rate.Low), left, y.at(s.Rate.High))
		mark(i, left, top)
		mark(i, plotRight+28, row)
		text(plotRight+44, row, "", show.Short(s.Strategy, 42))
		text(plotRight+44, row+14, `fill="#666"`, percent(s.Rate.Value)+" at "+figure(s.PerTask.Value))
	}
	_, err := io.WriteString(w, svg.String()+"</svg>\n")
	return err
}
