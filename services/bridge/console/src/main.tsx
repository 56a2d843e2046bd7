import { render } from "preact";
import { useEffect, useErrorBoundary, useRef, useState } from "preact/hooks";

import { explain, key, keyChanged, redeem, runs, Session, sessions, setKey, useSession } from "./api";
import { RunState } from "./gen/stipend/v1/graph_pb";
import { Right } from "./gen/stipend/v1/key_pb";
import { type Route, useQuery, useRoute } from "./hooks";
import { KeysPage } from "./pages/keys";
import { RunsPage } from "./pages/runs";
import { SpendPage } from "./pages/spend";
import { StartPage } from "./pages/start";
import { UnconfirmedPage } from "./pages/unconfirmed";
import { RunPage } from "./run/page";
import { toggleTheme, useTheme } from "./theme";
import { Empty, Field, Loaded, Notice } from "./ui";

const places = [
  { name: "Runs", path: "runs", needs: Right.READ, Page: RunsPage, icon: "M2.5 4h11M2.5 8h11M2.5 12h7" },
  { name: "New run", path: "new", needs: Right.RUN, Page: StartPage, icon: "M8 3v10M3 8h10" },
  { name: "Spend", path: "spend", needs: Right.READ, Page: SpendPage, icon: "M3.5 13V9M8 13V3M12.5 13V6.5" },
  { name: "Unconfirmed", path: "unconfirmed", needs: Right.READ, Page: UnconfirmedPage, icon: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 5v3l2 1.5" },
  { name: "Keys", path: "keys", needs: Right.ADMIN, Page: KeysPage, icon: "M5 8a3 3 0 1 0 0 6 3 3 0 0 0 0-6M7.2 8.8 13 3M11 5l2 2" },
];

const Brand = () => <a class="brand" href="#/runs"><img src="console/icon.svg" alt="" />Stipend</a>;

/** Says on every page that a run needs a person. */
function Waiting({ route }: { route: Route }) {
  const { data } = useQuery((signal) => runs.listRuns({ state: RunState.WAITING, pageSize: 99 }, { signal }), [route.path[0], route.path[1]], 5000);
  const waiting = data?.runs.filter((run) => !run.parent).length;
  return waiting ? <a class="waiting" href="#/runs?state=waiting"><span class="badge warning">{waiting}{data.nextPageToken && "+"} waiting for a person</span></a> : null;
}

function Content({ route }: { route: Route }) {
  const [error] = useErrorBoundary() as [unknown, unknown];
  const [first, id] = route.path;
  const place = places.find(({ path }) => path === (first || "runs"));
  if (error) return <Notice tone="danger">This page cannot be shown: {explain(error)}</Notice>;
  if (first === "runs" && id) return <RunPage id={id} route={route} />;
  return place ? <place.Page route={route} /> : <Empty title="There is no such page"><a href="#/runs">Go to the runs</a></Empty>;
}

function Shell({ route }: { route: Route }) {
  const session = useSession();
  const theme = useTheme();
  const main = useRef<HTMLElement>(null);
  const page = route.path.slice(0, 2).join("/");
  useEffect(() => {
    scrollTo(0, 0);
    (main.current?.querySelector<HTMLElement>("[autofocus]") ?? main.current)?.focus({ preventScroll: true });
  }, [page]);
  return (
    <div class="shell">
      <aside>
        <Brand />
        <nav aria-label="Console">
          {places.filter(({ needs }) => session.rights.includes(needs)).map(({ name, path, icon }) => (
            <a key={path} href={`#/${path}`} aria-current={path === (route.path[0] || "runs") ? "page" : undefined}>
              <svg viewBox="0 0 16 16" aria-hidden="true"><path d={icon} /></svg>{name}
            </a>
          ))}
          <Waiting route={route} />
        </nav>
        <footer>
          {session.simulated && <Notice tone="warning">The models are simulated, and no money is spent.</Notice>}
          <div class="who"><small>Signed in for</small>{session.principal || "every tenant"}</div>
          <div class="row">
            <button class="quiet" onClick={toggleTheme}>{theme === "dark" ? "Light" : "Dark"} theme</button>
            <button class="quiet" onClick={() => setKey("")}>Sign out</button>
          </div>
        </footer>
      </aside>
      <main ref={main} tabIndex={-1}><Content key={page} route={route} /></main>
    </div>
  );
}

function SignIn({ why }: { why: string }) {
  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    setKey((new FormData(event.currentTarget as HTMLFormElement).get("key") as string).trim());
  };
  return (
    <main class="sign-in">
      <form class="card stack" onSubmit={submit}>
        <Brand />
        <h1>Sign in</h1>
        <p class="about">Open the link that <code>stipend up</code> printed, or get another with <code>stipend console</code>. A key will do too.</p>
        <Notice tone="danger">{why}</Notice>
        <Field label="Key"><input name="key" type="password" required pattern="\s*[!-~]+\s*" autofocus autocomplete="off" placeholder="stp_…" /></Field>
        <button class="primary">Sign in</button>
      </form>
    </main>
  );
}

function SignedIn({ route }: { route: Route }) {
  const session = useQuery((signal) => sessions.getSession({}, { signal }), []);
  if (session.data) return <Session.Provider value={session.data}><Shell route={route} /></Session.Provider>;
  return (
    <main class="sign-in">
      <div class="stack">
        <Loaded query={session}>{() => null}</Loaded>
        {session.error && <button onClick={() => setKey("")}>Use another key</button>}
      </div>
    </main>
  );
}

function App() {
  const route = useRoute();
  const [signedIn, setSignedIn] = useState({ secret: key(), why: "" });
  useEffect(() => {
    const changed = (event: Event) => setSignedIn({ secret: key(), why: event instanceof CustomEvent ? String(event.detail) : "" });
    addEventListener(keyChanged, changed);
    addEventListener("storage", changed); // another tab
  }, []);
  const code = route.path[0] === "sign-in" ? route.path[1] : undefined;
  useEffect(() => {
    if (!code) return;
    // Opening a used link again signs nobody out.
    void redeem(code).then(setKey, (error) => setKey(key(), explain(error))).finally(() => location.replace("#/runs"));
  }, [code]);
  if (code) return null;
  return signedIn.secret ? <SignedIn key={signedIn.secret} route={route} /> : <SignIn why={signedIn.why} />;
}

render(<App />, document.body.appendChild(document.createElement("div")));
