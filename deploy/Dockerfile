# From the repository's root: docker build -f deploy/Dockerfile -t stipend .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ENV GOWORK=off CGO_ENABLED=0
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=devel
RUN GOOS="$TARGETOS" GOARCH="$TARGETARCH" go build -trimpath -ldflags "-X main.version=$VERSION" -o /stipend ./services/cmd/stipend

# Alpine has the certificate authorities, and wget for a health check.
FROM alpine:3.23
RUN mkdir /data /etc/stipend && chown 65532:65532 /data
COPY --from=build /stipend /usr/local/bin/stipend
USER 65532:65532
# Commands that are run in the container find the server through XDG_STATE_HOME.
ENV STIPEND_DATA=/data STIPEND_CONFIG=/etc/stipend XDG_STATE_HOME=/tmp
VOLUME /data
EXPOSE 8113
ENTRYPOINT ["stipend"]
CMD ["up", "--listen", ":8113"]
