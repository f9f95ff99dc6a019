package main

import (
	"fmt"
	"html"
	"math"
	"slices"
)

// chart draws how many times better binweave is than each peer, on a logarithmic scale, with the targets.
func (r report) chart() []byte {
	const width, origin, perDecade, top, step = 900, 540, 130, 40, 24
	rows := slices.DeleteFunc(slices.Clone(r), func(f figure) bool { return f.theirs == nil || f.target() == "" })
	x := func(factor float64) float64 { return origin + perDecade*min(math.Log10(factor), 2.3) }
	height := top + step*len(rows) + 10
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="10" y="22" font-weight="bold">How many times better than its peer is binweave? The scale is logarithmic, and a tick marks the target.</text>
`, width, height)
	for i, f := range rows {
		factor, target, colour := f.value(), f.atLeast, "#2b7a78"
		if f.atMost > 0 {
			factor, target = 1/factor, 1/f.atMost
		}
		if !f.met() {
			colour = "#c0392b"
		}
		y := top + step*i
		svg = fmt.Appendf(svg, `<text x="10" y="%d">%s</text>
<rect x="%.0f" y="%d" width="%.0f" height="16" fill="%s"/>
<path d="M%.0f %dv22" stroke="black" stroke-width="2"/>
<text x="%.0f" y="%[1]d">%[10]s×</text>
`, y+13, html.EscapeString(f.measure), min(x(factor), origin), y, math.Abs(x(factor)-origin), colour, x(target), y-3, max(x(factor), x(target), origin)+6, short(factor))
	}
	return fmt.Appendf(svg, "<path d=\"M%d %dV%d\" stroke=\"grey\"/>\n</svg>\n", origin, top-6, height-6)
}
