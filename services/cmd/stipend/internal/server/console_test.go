package server_test

import (
	"fmt"
	"net/http"
	"path"
	"testing"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func TestSignInLinkWorksOnceAtAnyBridge(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil, sharedNATS(t))
	key := e.key("acme", pb.Right_RIGHT_READ)
	link, err := client.New(e.URL, key).Console.CreateSignIn(e.ctx, &pb.CreateSignInRequest{})
	e.must(err)
	code := path.Base(link.GetPath())

	_, err = client.New(e.URL, code).Console.GetSession(e.ctx, &pb.GetSessionRequest{})
	refused(t, err, connect.CodeUnauthenticated)
	contains(t, e.fetched("POST", "/console/sign-in", "", ""), "401")
	contains(t, e.secondBridge().fetched("POST", "/console/sign-in", code, ""), "200", key)
	contains(t, e.fetched("POST", "/console/sign-in", code, ""), "401", "has been used")

	session, err := client.New(e.URL, key).Console.GetSession(e.ctx, &pb.GetSessionRequest{})
	e.must(err)
	equal(t, "session", session.GetPrincipal()+" "+word(session.GetRights()[0]), "acme read")
}

func TestConsoleIsServedUnderAStrictPolicy(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	page := e.fetch(http.MethodGet, "/", "", "")
	contains(t, fmt.Sprint(page.status)+page.header.Get("Content-Type"), "200", "text/html")
	contains(t, page.header.Get("Content-Security-Policy"), "default-src 'none'", "script-src 'self';", "frame-ancestors 'none'")
	contains(t, e.fetched("GET", "/", "", "", "If-None-Match", page.header.Get("ETag")), "304")
	contains(t, e.fetched("GET", "/console/none.js", "", ""), "404")
}

func TestSurfaceRPCs(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	catalog, err := e.Surfaces.GetCatalog(e.ctx, &pb.GetCatalogRequest{})
	e.must(err)
	contains(t, catalog.GetCatalog().String(), "Timeline", catalog.GetCatalogId())

	checked, err := e.Surfaces.ValidateSurface(e.ctx, &pb.ValidateSurfaceRequest{Text: `{"components": [
		{"id": "root", "component": "Column", "children": ["a", "b"]}, {"id": "a", "component": "Text", "text": "kept"}, {"id": "b", "component": "Iframe"}]}`})
	e.must(err)
	contains(t, checked.GetSurface().GetMessages()[1].String(), "kept")
	dropped := checked.GetSurface().GetDropped()[0]
	equal(t, "dropped", dropped.GetComponentId()+" "+dropped.GetRule(), "b catalog")

	_, err = e.Surfaces.ValidateSurface(e.ctx, &pb.ValidateSurfaceRequest{Text: "prose"})
	refused(t, err, connect.CodeInvalidArgument)
	_, err = e.as("acme", pb.Right_RIGHT_RUN).Surfaces.GetCatalog(e.ctx, &pb.GetCatalogRequest{})
	refused(t, err, connect.CodePermissionDenied)
}
