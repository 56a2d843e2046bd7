package export

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/stipend-run/stipend/pkg/config"
)

const (
	envPrefix = "OTEL_EXPORTER_OTLP_"
	// A batch stays below the 4 MB that a gRPC collector takes by default.
	batchSpans, batchSpansWithContent = 1024, 64
)

// once turns the SDK's retries off. They give up, and [Collector.Send] does not.
var once = otlptracegrpc.RetryConfig{Enabled: false}

// Dial returns the collector that the standard variables name, or nil. It need not be up.
// The SDK reads the variables for headers, certificates, compression, the timeout and the resource itself.
func Dial(ctx context.Context, getenv func(string) string, capture bool, log *slog.Logger) (*Collector, error) {
	// A variable for traces wins over the general one.
	setting := func(suffix string) (name, value string) {
		if name = envPrefix + "TRACES_" + suffix; strings.TrimSpace(getenv(name)) == "" {
			name = envPrefix + suffix
		}
		return name, strings.TrimSpace(getenv(name))
	}
	endpointName, endpoint := setting("ENDPOINT")
	if endpoint == "" || strings.EqualFold(getenv("OTEL_SDK_DISABLED"), "true") || strings.EqualFold(getenv("OTEL_TRACES_EXPORTER"), "none") {
		return nil, nil
	}
	protocolName, protocol := setting("PROTOCOL")
	protocol = cmp.Or(strings.ToLower(protocol), "http/protobuf")
	target, err := url.Parse(endpoint)
	isURL := err == nil && target.Host != "" && (target.Scheme == "http" || target.Scheme == "https")

	var exporter sdktrace.SpanExporter
	switch encoding, isHTTP := map[string]otlptracehttp.Encoding{"http/protobuf": otlptracehttp.EncodingProtobuf, "http/json": otlptracehttp.EncodingJSON}[protocol]; {
	case !isHTTP && protocol != "grpc":
		return nil, config.Faults{{Key: protocolName, Problem: fmt.Sprintf("%.40q is not http/protobuf, http/json or grpc", protocol)}}
	case !isURL && (isHTTP || strings.Contains(endpoint, "://")):
		return nil, config.Faults{{Key: endpointName, Problem: "write a URL like http://localhost:4318"}}
	case isHTTP:
		if endpointName == envPrefix+"ENDPOINT" {
			target = target.JoinPath("v1", "traces")
		}
		exporter, err = otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(target.String()), otlptracehttp.WithEncoding(encoding), otlptracehttp.WithRetry(otlptracehttp.RetryConfig(once)))
	case isURL:
		exporter, err = otlptracegrpc.New(ctx, otlptracegrpc.WithEndpointURL(endpoint), otlptracegrpc.WithRetry(once))
	default:
		exporter, err = otlptracegrpc.New(ctx, otlptracegrpc.WithEndpoint(endpoint), otlptracegrpc.WithRetry(once))
	}
	if err != nil {
		return nil, fmt.Errorf("set up the OTLP exporter: %w", err)
	}
	c := &Collector{exporter: exporter, capture: capture, batch: batchSpans, log: log}
	if capture {
		c.batch = batchSpansWithContent
	}
	if c.resource, err = resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "stipend")), resource.WithTelemetrySDK(), resource.WithFromEnv()); err != nil {
		log.Warn("a part of OTEL_RESOURCE_ATTRIBUTES is ignored", "error", err)
	}
	return c, nil
}
