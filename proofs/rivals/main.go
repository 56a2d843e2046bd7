// Command rivals is the application that Restate or DBOS runs in the benchmarks: ten durable steps in a row,
// each a model call or nothing. It is a module of its own, so that only the benchmarks build their SDKs.
package main

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	_ "github.com/dbos-inc/dbos-transact-golang/dbos/driver/sqlite"
	restate "github.com/restatedev/sdk-go"
	"github.com/restatedev/sdk-go/server"
)

const steps = 10

var (
	listen   = flag.String("listen", "", "the address to serve on")
	provider = flag.String("provider", "", "the provider's base URL")
	postgres = flag.String("postgres", "", "run under DBOS on the database at this URL, and not as a Restate service")
	sqlite   = flag.String("sqlite", "", "or under DBOS on this file")

	client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true}}
	quiet  = slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})
)

func main() {
	if flag.Parse(); *postgres+*sqlite != "" {
		log.Fatal(serveDBOS())
	}
	log.Fatal(serveRestate())
}

// step asks the provider about the previous step's output, if it is to call at all.
func step(ctx context.Context, call bool, previous string) (string, error) {
	if !call {
		return "ok", nil
	}
	type message struct {
		Role    string `json:"role"`
		Content string `json:"content"`
	}
	body, err := json.Marshal(map[string]any{"model": "small", "max_tokens": 256, "messages": []message{{"user", "Go on from: " + previous}}})
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, *provider+"/v1/chat/completions", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var reply struct{ Choices [1]struct{ Message message } }
	err = json.NewDecoder(response.Body).Decode(&reply)
	return reply.Choices[0].Message.Content, err
}

func serveRestate() error {
	run := func(ctx restate.Context, call bool) (output string, _ error) {
		for range steps {
			next, err := restate.Run(ctx, func(ctx restate.RunContext) (string, error) { return step(ctx, call, output) })
			if output = next; err != nil {
				return "", err
			}
		}
		return output, nil
	}
	service := restate.NewService("Steps", restate.WithJournalRetention(0)).Handler("run", restate.NewServiceHandler(run))
	return server.NewRestate().WithLogger(quiet, true).Bind(service).Start(context.Background(), *listen)
}

func workflow(ctx dbos.Context, call bool) (output string, err error) {
	for n := 0; n < steps && err == nil; n++ {
		output, err = dbos.RunAsStep(ctx, func(ctx context.Context) (string, error) { return step(ctx, call, output) }, dbos.WithStepName("step"))
	}
	return output, err
}

// serveDBOS answers as Restate's ingress does.
func serveDBOS() error {
	config := dbos.Config{AppName: "steps", ApplicationVersion: "1", DatabaseURL: *postgres, Logger: slog.New(quiet)}
	if *sqlite != "" {
		// Given a URL, DBOS turns syncing down on one connection, whatever the URL says. One connection spares its writers SQLite's busy waits.
		db, err := sql.Open("sqlite", "file:"+*sqlite+"?_txlock=immediate&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=foreign_keys(ON)")
		if err != nil {
			return err
		}
		db.SetMaxOpenConns(1)
		config.SQLiteSystemDB = db
	}
	app, err := dbos.NewContext(context.Background(), config)
	if err != nil {
		return err
	}
	dbos.RegisterWorkflow(app, workflow)
	if err := dbos.Launch(app); err != nil {
		return err
	}
	run := func(r *http.Request) (string, error) {
		var call bool
		if err := json.NewDecoder(r.Body).Decode(&call); err != nil {
			return "", err
		}
		handle, err := dbos.RunWorkflow(app, workflow, call)
		if err != nil {
			return "", err
		}
		return handle.GetResult()
	}
	http.HandleFunc("POST /Steps/run", func(w http.ResponseWriter, r *http.Request) {
		if output, err := run(r); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		} else {
			fmt.Fprintf(w, "%q", output)
		}
	})
	return http.ListenAndServe(*listen, nil)
}
