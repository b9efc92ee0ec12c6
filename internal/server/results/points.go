package results

import (
	"cmp"
	"maps"
	"slices"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/numbers"
)

const (
	maxPoints  = 1_000
	maxMedians = 200
)

type point struct {
	position int
	x        cell
	y        float64
}

// Points sets one column against another, as the API's ListPointsResponse describes. There are none for a
// column that the table lacks, since a task may yet report it.
func (t *Table) Points(xKey, yKey string) (*allotv1.ListPointsResponse, error) {
	xColumn, yColumn := t.column(xKey), t.column(yKey)
	if t.Len() > maxSortedRows {
		return nil, errTooLong(t.Len())
	} else if xColumn == nil || yColumn == nil {
		return new(allotv1.ListPointsResponse), nil
	}
	points := make([]point, 0, t.Len())
	for row := range t.Len() {
		position := t.position(row)
		x, y := xColumn(t.locate(position)), yColumn(t.locate(position))
		if x.class != classMissing && y.class == classNumber && numbers.Finite(y.number) {
			points = append(points, point{position, x.finiteOrText(), y.number})
		}
	}
	slices.SortFunc(points, func(a, b point) int { return cmp.Or(cmp.Compare(a.y, b.y), a.position-b.position) })
	response := &allotv1.ListPointsResponse{Found: int64(len(points)), Medians: medians(points)}
	sent := min(len(points), maxPoints)
	for i := range sent {
		p := points[i*(len(points)-1)/max(sent-1, 1)]
		st, ordinal := t.locate(p.position)
		task := &allotv1.TaskRef{Stage: st.spec.Name, Index: int64(st.spec.Index(ordinal))}
		response.Points = append(response.Points, &allotv1.Point{Task: task, X: p.x.value(), Y: p.y, EarlierJob: int64(st.earlierJob)})
	}
	return response, nil
}

// medians takes points that are sorted by y.
func medians(points []point) (all []*allotv1.Point) {
	byX := map[cell][]float64{}
	for _, p := range points {
		byX[p.x] = append(byX[p.x], p.y)
		if len(byX) > maxMedians {
			return nil
		}
	}
	for _, x := range slices.SortedFunc(maps.Keys(byX), func(a, b cell) int { return a.compare(&b, 1) }) {
		ys := byX[x]
		all = append(all, &allotv1.Point{X: x.value(), Y: ys[(len(ys)-1)/2]/2 + ys[len(ys)/2]/2})
	}
	return all
}

// finiteOrText makes a text of a number that has no place on an axis, such as a max_norm of inf.
func (c *cell) finiteOrText() cell {
	switch {
	case c.class == classNaN:
		return cell{class: classText, text: "NaN"}
	case c.class == classNumber && !numbers.Finite(c.number):
		return cell{class: classText, text: numbers.Format(c.value())}
	}
	return *c
}

func (c *cell) value() *allotv1.Value {
	if c.class == classText {
		return &allotv1.Value{Text: new(c.text)}
	}
	return &allotv1.Value{Number: c.number}
}
