package tools

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/stipend-run/stipend/pkg/a2awire"
	"github.com/stipend-run/stipend/pkg/money"
)

// result is how the call ended, given why we stopped waiting, if we did.
func (d *delegation) result(why error) Result {
	if !ended(d.task) {
		return d.lost(fmt.Errorf("%w; task %.80s may still be running there", why, d.task.ID))
	}
	var texts []string
	for _, artifact := range d.task.Artifacts {
		if artifact != nil {
			text, _ := a2awire.Text(artifact.Parts)
			texts = append(texts, text)
		}
	}
	r, status := Result{Output: strings.Join(texts, "\n\n"), Source: d.origin.String() + " task " + string(d.task.ID)}, statusText(d.task)
	switch state := d.task.Status.State; {
	case state == a2a.TaskStateCompleted:
		r.Output = cmp.Or(r.Output, status)
	case why != nil:
		r.Err = why
	case billOf(d.task.Metadata).Partial:
		r.Exhausted = "the remote agent ran out: " + status
		if r.Output == "" {
			r.Err = errors.New(r.Exhausted)
		} else {
			r.Output = "[This answer is partial: the agent ran out of budget.]\n" + r.Output
		}
	default:
		r.Err = fmt.Errorf("the agent's task is %s: %s", strings.ToLower(strings.TrimPrefix(string(state), "TASK_STATE_")), cmp.Or(status, "it gave no reason"))
	}
	return d.billed(r, d.task.Metadata)
}

func statusText(task *a2a.Task) (text string) {
	if task.Status.Message != nil {
		text, _ = a2awire.Text(task.Status.Message.Parts)
	}
	return text
}

// billOf gives an empty bill for one that is missing or malformed.
func billOf(metadata map[string]any) (bill a2awire.Bill) {
	if a2awire.Read(metadata[a2awire.Budget], &bill, false) != nil {
		return a2awire.Bill{}
	}
	return bill
}

// billed adds the agent's bill to a result. Only a whole bill in our currency is a cost: any other leaves the grant unconfirmed.
func (d *delegation) billed(r Result, metadata map[string]any) Result {
	bill := billOf(metadata)
	spent, err := money.ParseUp(string(bill.Spent))
	r.Bill = Unknown
	if err != nil || !strings.EqualFold(bill.Currency, d.call.Currency) {
		return r
	}
	for _, open := range []a2awire.Decimal{bill.Unconfirmed, bill.Held} {
		// An overrun is recorded even if more is still to come.
		if amount, err := money.ParseUp(string(cmp.Or(open, "0"))); (err != nil || amount > 0) && spent <= d.call.Held {
			return r
		}
	}
	r.Bill, r.Cost = Reported, spent
	return r
}
