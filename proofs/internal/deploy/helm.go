package deploy

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// checkChart renders the chart. The NATS chart is a part of that only after `helm dependency build`; otherwise an empty one stands in.
func checkChart(ctx context.Context, r *harness.Report) error {
	dir, err := r.TempDir()
	if err != nil {
		return err
	}
	chart := filepath.Join(dir, "stipend")
	if err := os.CopyFS(chart, os.DirFS(source("helm/stipend"))); err != nil {
		return err
	}
	fetched, _ := filepath.Glob(filepath.Join(chart, "charts", "nats*"))
	if r.Fact("with the NATS chart", len(fetched) > 0); len(fetched) == 0 {
		if err := errors.Join(
			testbed.Files{"Chart.yaml": "{apiVersion: v2, name: nats, version: 2.14.2}"}.Write(filepath.Join(chart, "charts", "nats")),
			testbed.Files{"_name.tpl": `{{ define "nats.fullname" }}{{ .Release.Name }}-nats{{ end }}`}.Write(filepath.Join(chart, "charts", "nats", "templates")),
		); err != nil {
			return err
		}
	}
	values := []string{chart, "--set", "image=stipend:1,monitoring.podMonitor=true", "--set-file", "monitoring.rules=" + source("monitoring/alerts.yaml")}
	_, err = output(ctx, nil, append([]string{"helm", "lint", "--strict"}, values...)...)
	r.Check("helm finds no fault in the chart", err == nil, "%v", err)
	rendered, err := output(ctx, nil, append([]string{"helm", "template", "a"}, values...)...)
	if err != nil {
		return err
	}
	objects, err := objectsOf(rendered)
	if err != nil {
		return err
	}

	var words []string
	for _, group := range []string{"controller", "executor", "edge"} {
		var args []string
		_ = json.Unmarshal([]byte(objects["StatefulSet/a-"+group].Get("spec.template.spec.containers.0.args").Raw), &args) // none is a missing service
		if _, err := output(ctx, nil, append(append([]string{r.Arguments.Binary}, args...), "--help")...); err != nil {
			return err
		}
		words = append(words, args...)
	}
	files := testbed.Files{}
	for name, text := range objects["ConfigMap/a-config"].Get("data").Map() {
		files[name] = text.Str
	}
	if err = files.Write(filepath.Join(dir, "config")); err == nil {
		_, err = output(ctx, nil, r.Arguments.Binary, "config", "check", "--config", filepath.Join(dir, "config"))
	}
	r.Check("the chart's configuration is good", err == nil && len(files) > 0, "%d files, %v", len(files), err)
	rules := objects["PrometheusRule/a"].Get("spec.groups.#.rules|@flatten|#").Int()
	r.Check("the chart carries the alert rules", rules > 0, "%d rules", rules)
	if err := checkServes(ctx, r, "the chart", words); err != nil || len(fetched) == 0 {
		return err
	}
	return checkChartsNATS(r, dir, objects)
}

func checkChartsNATS(r *harness.Report, dir string, objects map[string]gjson.Result) error {
	// Kubernetes expands only the variables that come earlier.
	environment, known := map[string]string{}, []string{}
	for _, variable := range objects["StatefulSet/a-nats"].Get("spec.template.spec.containers.0.env").Array() {
		name, value := variable.Get("name").Str, strings.NewReplacer(known...).Replace(variable.Get("value").Str)
		value += map[string]string{"POD_NAME": "a-nats-0", "NATS_PASSWORD": password}[name]
		environment[name], known = value, append(known, "$("+name+")", value)
	}
	if err := (testbed.Files{"nats.conf": objects["ConfigMap/a-nats-config"].Get(`data.nats\.conf`).Str}).Write(dir); err != nil {
		return err
	}
	_, err := readNATS(r, "the chart's NATS", filepath.Join(dir, "nats.conf"), environment)
	headless := objects["StatefulSet/a-nats"].Get("spec.serviceName").Str
	address := objects["StatefulSet/a-edge"].Get(`spec.template.spec.containers.0.env.#(name=="STIPEND_NATS").value`).Str
	r.Check("members and routes name the NATS pods", strings.Contains(address, "@a-nats-2."+headless+":") && strings.Contains(environment["ROUTES"], "@a-nats-2."+headless+":"), "%s", headless)
	return err
}

// objectsOf reads manifests, by kind and name.
func objectsOf(manifests string) (map[string]gjson.Result, error) {
	objects := map[string]gjson.Result{}
	for decoder := yaml.NewDecoder(strings.NewReader(manifests)); ; {
		var value any
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		data, err := json.Marshal(value)
		if err != nil {
			return nil, err
		}
		object := gjson.ParseBytes(data)
		objects[object.Get("kind").Str+"/"+object.Get("metadata.name").Str] = object
	}
}
