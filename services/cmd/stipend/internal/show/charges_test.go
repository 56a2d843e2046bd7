package show_test

import (
	"bytes"
	"encoding/csv"
	"errors"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

func TestChargesOfSeveralPagesAreOneDocument(t *testing.T) {
	page := &pb.ListChargesResponse{Currency: "USD", Charges: []*pb.ListedCharge{
		{Charge: &pb.Charge{Cost: "0.5", Tool: "=SUM(A1)", Note: "a \"b\",\nc", Usage: &pb.Usage{CacheWriteTokens: 7}}}, {Charge: &pb.Charge{}},
	}}
	twice := func(format string) *bytes.Buffer {
		out := new(bytes.Buffer)
		listing := show.NewCharges(out, format, time.UTC)
		if err := errors.Join(listing.Add(page), listing.Add(page), listing.Close()); err != nil {
			t.Fatal(err)
		}
		return out
	}
	rows, err := csv.NewReader(twice("csv")).ReadAll()
	if err != nil || len(rows) != 5 {
		t.Fatalf("got %q, %v", rows, err)
	}
	for column, want := range map[string]string{"cost": "0.5", "tool": "'=SUM(A1)", "note": "a \"b\",\nc", "cache_write_tokens": "7", "currency": "USD"} {
		if got := rows[3][slices.Index(rows[0], column)]; got != want {
			t.Errorf("%s: got %q, want %q", column, got, want)
		}
	}
	got, want := new(pb.ListChargesResponse), &pb.ListChargesResponse{Currency: "USD", Charges: slices.Repeat(page.GetCharges(), 2)}
	if err := protojson.Unmarshal(twice("json").Bytes(), got); err != nil || !proto.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}
