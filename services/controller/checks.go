package controller

import (
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/rpc"
)

// maxLabelBytes limits names, reasons and other short text that callers attach.
const maxLabelBytes = 1024

func checkLabel(field, text string) error {
	if len(text) > maxLabelBytes {
		return rpc.Invalid("%s has at most %d bytes", field, maxLabelBytes)
	}
	return nil
}

func checkKind(kind string) error {
	if err := policy.CheckKind(kind); err != nil {
		return rpc.Invalid("%v", err)
	}
	return nil
}

func amountOf(field, text string) (money.Amount, error) {
	amount, err := money.Parse(text)
	if err != nil {
		return 0, rpc.Invalid("%s: %v", field, err)
	}
	return amount, nil
}
