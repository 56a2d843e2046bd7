package show

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// Record writes a record whole, under a line that says where it is from.
func Record(w io.Writer, r *pb.MemoryRecord) {
	about := []string{r.GetId(), Word(r.GetKind())}
	for _, source := range r.GetSources() {
		about = append(about, Line(source.GetUri()))
	}
	if r.GetHeading() != "" {
		about = append(about, Line(r.GetHeading()))
	}
	fmt.Fprintf(w, "%s\n    %s\n\n", strings.Join(about, "  "), strings.ReplaceAll(Text(r.GetText()), "\n", "\n    "))
}

// Records writes a table with a line for each record or document.
func Records(w io.Writer, records []*pb.MemoryRecord) {
	rows := [][]string{{"ID", "KIND", "SCOPE", "VERSION", "STATUS", "CREATED", "TEXT"}}
	for _, r := range records {
		id, _, _ := strings.Cut(r.GetId(), ".")
		scope, text := r.GetScope().GetPrincipal(), Short(r.GetText(), 80)
		if agent := r.GetScope().GetAgent(); agent != "" {
			scope += " agent=" + agent
		}
		if run := r.GetScope().GetRun(); run != "" {
			scope += " run=" + run
		}
		if r.GetChunks() > 0 {
			text = fmt.Sprintf("%s (%d chunks)", r.GetSources()[0].GetUri(), r.GetChunks())
		}
		rows = append(rows, []string{id, Word(r.GetKind()), scope, strconv.Itoa(int(r.GetVersion())), Word(r.GetStatus()), Time(r.GetCreated()), text})
	}
	Table(w, rows)
}
