import { useEffect, useRef } from "preact/hooks";

import type { Plot } from "./plot";
import { useTheme } from "./theme";

export function Chart({ label, plot }: { label: string; plot: Plot }) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const theme = useTheme();
  useEffect(() => {
    let gone = false;
    let chart: { destroy: () => void } | undefined;
    void import("./plot").then(({ draw }) => {
      if (!gone && canvas.current) chart = draw(canvas.current, plot);
    });
    return () => {
      gone = true;
      chart?.destroy();
    };
  }, [JSON.stringify(plot), theme]);
  return <div class={`chart ${plot.variant}`}><canvas ref={canvas} role="img" aria-label={label} /></div>;
}
