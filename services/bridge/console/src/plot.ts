// The chart library, with only what the console draws.
import { BarController, BarElement, CategoryScale, Chart, Legend, LinearScale, LineController, LineElement, PointElement, Tooltip } from "chart.js";

Chart.register(BarController, BarElement, CategoryScale, Legend, LinearScale, LineController, LineElement, PointElement, Tooltip);

export interface Plot {
  variant: "bar" | "line" | "sparkline";
  labels: string[];
  series: { label: string; values: (number | null)[] }[];
  stacked?: boolean;
  format?: (value: number) => string;
}

export function draw(canvas: HTMLCanvasElement, plot: Plot): Chart {
  const style = getComputedStyle(canvas);
  const color = (name: string) => style.getPropertyValue(`--chart-${name}`);
  const { stacked, format = (value) => value.toLocaleString("en") } = plot;
  const full = plot.variant !== "sparkline";
  Chart.defaults.font.family = style.fontFamily;
  Chart.defaults.color = color("text");
  return new Chart(canvas, {
    type: plot.variant === "bar" ? "bar" : "line",
    data: {
      labels: plot.labels,
      datasets: plot.series.map(({ label, values }, i) => {
        const ink = color(String(i % 8));
        return { label, data: values, backgroundColor: ink, borderColor: ink, maxBarThickness: 44, borderRadius: 2, pointRadius: full ? 2 : 0 };
      }),
    },
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "index", intersect: false },
      scales: {
        x: { display: full, stacked, grid: { display: false }, border: { color: color("grid") }, ticks: { maxRotation: 0, autoSkipPadding: 24 } },
        y: {
          display: full, stacked, grid: { color: color("grid") }, border: { display: false },
          ticks: { maxTicksLimit: 6, callback: (value) => format(Number(value)) },
        },
      },
      plugins: {
        legend: { display: full, position: "bottom", align: "start", labels: { boxWidth: 10, boxHeight: 10, padding: 16 } },
        tooltip: { filter: (item) => item.raw !== null, callbacks: { label: (item) => `${item.dataset.label}: ${format(Number(item.raw))}` } },
      },
    },
  });
}
