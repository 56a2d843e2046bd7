import { useEffect, useRef, useState } from "preact/hooks";

import { explain } from "./api";

export interface Query<T> {
  data?: T;
  error?: string;
  reload: () => void;
}

/** Loads when the dependencies change, and again after a pause while the page is visible. Old data stays until there is new. */
export function useQuery<T>(load: (signal: AbortSignal) => Promise<T>, dependencies: unknown[], pauseMs = 0): Query<T> {
  const [result, setResult] = useState<{ data?: T; error?: string }>({});
  const [round, setRound] = useState(0);
  useEffect(() => {
    const abort = new AbortController();
    let timer: number | undefined;
    const run = async (first: boolean) => {
      const began = performance.now();
      try {
        if (first || !document.hidden) {
          const data = await load(abort.signal);
          if (!abort.signal.aborted) setResult({ data });
        }
      } catch (error) {
        if (!abort.signal.aborted) setResult((old) => ({ data: first ? undefined : old.data, error: explain(error) }));
      }
      // A slow answer is asked for less often.
      if (pauseMs && !abort.signal.aborted) timer = setTimeout(() => void run(false), pauseMs + 5 * (performance.now() - began));
    };
    void run(true);
    return () => {
      abort.abort();
      clearTimeout(timer);
    };
  }, [...dependencies, pauseMs, round]);
  return { ...result, reload: () => setRound((n) => n + 1) };
}

/** Runs one change at a time, and keeps its error. */
export function useAction() {
  const [state, setState] = useState<{ busy: boolean; error?: string }>({ busy: false });
  const running = useRef(false);
  const act = (change: () => Promise<unknown>) => {
    if (running.current) return;
    running.current = true;
    setState({ busy: true });
    void change()
      .then(() => setState({ busy: false }), (error) => setState({ busy: false, error: explain(error) }))
      .finally(() => (running.current = false));
  };
  /** A form's handler, which gets its fields by name, trimmed. */
  const submit = (change: (field: (name: string) => string, form: HTMLFormElement) => Promise<unknown>) => (event: SubmitEvent) => {
    event.preventDefault();
    const form = event.currentTarget as HTMLFormElement;
    const fields = new FormData(form, event.submitter);
    act(() => change((name) => ((fields.get(name) as string | null) ?? "").trim(), form));
  };
  return { ...state, act, submit };
}

export interface Route {
  path: string[];
  params: URLSearchParams;
}

function currentRoute(): Route {
  const [path = "", query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path.split("/"), params: new URLSearchParams(query) };
}

/** The place in the console. It is all in the URL, so any view can be linked to. */
export function useRoute(): Route {
  const [route, setRoute] = useState(currentRoute);
  useEffect(() => {
    const changed = () => setRoute(currentRoute());
    addEventListener("hashchange", changed);
    changed();
    return () => removeEventListener("hashchange", changed);
  }, []);
  return route;
}

/** Changes one parameter of the view, without a step in the history. */
export function setParam(name: string, value: string) {
  const { path, params } = currentRoute();
  if (value) params.set(name, value);
  else params.delete(name);
  location.replace(`#/${path.join("/")}${params.size ? `?${params}` : ""}`);
}
