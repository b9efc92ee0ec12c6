package main

import (
	"bytes"
	"fmt"
	"io"
	"strings"
)

// printTable writes Markdown: every contender's allocation, and the last two's other measures.
func printTable(w io.Writer, contenders []contender, rows []row) {
	overall := row{name: "mean"}
	for i := range contenders {
		var scores []score
		for _, r := range rows {
			scores = append(scores, r.scores[i])
		}
		overall.scores = append(overall.scores, mean(scores))
	}
	header := []string{"variant"}
	for _, c := range contenders {
		header = append(header, c.name)
	}
	header = append(header, "first failure", "multi-GPU placed", "with departures")
	fmt.Fprintf(w, "| %s |\n|%s\n", strings.Join(header, " | "), strings.Repeat(" --- |", len(header)))

	for _, r := range append(rows, overall) {
		cells := []string{r.name}
		for _, s := range r.scores {
			cells = append(cells, fmt.Sprintf("%.2f", s.allocated[fullLoad]))
		}
		var failure, multiGPU, churn []string
		for _, s := range r.scores[max(0, len(r.scores)-2):] {
			failure = append(failure, fmt.Sprintf("%.1f", s.firstFailure))
			multiGPU = append(multiGPU, fmt.Sprintf("%.1f", s.multiGPU))
			churn = append(churn, fmt.Sprintf("%.2f", s.churn))
		}
		cells = append(cells, strings.Join(failure, " / "), strings.Join(multiGPU, " / "), strings.Join(churn, " / "))
		fmt.Fprintf(w, "| %s |\n", strings.Join(cells, " | "))
	}
}

// drawPlot draws stranded GPU against load: what is idle although it has been asked for.
func drawPlot(contenders []contender, r row) []byte {
	const fromLoad, mostStranded = 85, 8
	x := func(load int) int { return 60 + (load-fromLoad)*480/(fullLoad-fromLoad) }
	y := func(stranded float64) float64 { return 300 - stranded*260/mostStranded }
	var svg bytes.Buffer
	svg.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 350" font-family="sans-serif" font-size="13" fill="#333">` + "\n")
	svg.WriteString(`<rect width="680" height="350" fill="white"/>` + "\n")
	fmt.Fprintf(&svg, `<text x="60" y="22" font-weight="bold">GPU left idle although asked for, in %% of the cluster (%s trace)</text>`+"\n", r.name)
	svg.WriteString(`<text x="300" y="342" text-anchor="middle">offered load, in % of the GPUs</text>` + "\n")
	for stranded := 0.0; stranded <= mostStranded; stranded += 2 {
		fmt.Fprintf(&svg, `<path d="M60 %.0f H540" stroke="#ddd"/><text x="52" y="%.0f" text-anchor="end">%.0f</text>`+"\n",
			y(stranded), y(stranded)+4, stranded)
	}
	for load := 90; load <= fullLoad; load += 10 {
		fmt.Fprintf(&svg, `<text x="%d" y="320" text-anchor="middle">%d</text>`+"\n", x(load), load)
	}
	colours := []string{"#777777", "#b36b00", "#8e44ad", "#0b6bcb"}
	for i, c := range contenders {
		var points []string
		var stranded float64
		for load := fromLoad; load <= fullLoad; load++ {
			stranded = max(0, float64(min(load, 100))-r.scores[i].allocated[load])
			points = append(points, fmt.Sprintf("%d,%.1f", x(load), y(stranded)))
		}
		fmt.Fprintf(&svg, `<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`+"\n", strings.Join(points, " "), colours[i])
		fmt.Fprintf(&svg, `<text x="548" y="%.0f" fill="%s">%s %.2f</text>`+"\n", y(stranded)+4, colours[i], c.name, stranded)
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
