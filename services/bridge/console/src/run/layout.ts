// Places a graph's nodes from left to right.
import { Graph, layout } from "@dagrejs/dagre";

export type Point = { x: number; y: number };

export interface Layout {
  width: number;
  height: number;
  /** Top left corners. */
  places: Map<string, Point>;
  edges: { from: string; to: string; path: string }[];
}

export function arrange(ids: string[], edges: [string, string][], box: { width: number; height: number }): Layout {
  const graph = new Graph().setGraph({ rankdir: "LR", nodesep: 16, ranksep: 48, marginx: 20, marginy: 20 });
  // A node's id could be the name of a property of every object, so the library gets numbers.
  const index = new Map(ids.map((id, i) => [id, `n${i}`]));
  // It puts what it was given last on top.
  for (const name of [...index.values()].reverse()) graph.setNode(name, { ...box });
  for (const [from, to] of edges.toReversed()) graph.setEdge(index.get(from)!, index.get(to)!, {});
  layout(graph);

  const centre = (id: string) => graph.node(index.get(id)!) as Point;
  const route = ([from, to]: [string, string]) => {
    const [start, end] = [centre(from), centre(to)];
    const { points } = graph.edge(index.get(from)!, index.get(to)!) as { points: Point[] };
    // A long edge has a point in each column that it passes, between those in the gaps.
    const passed = points.slice(1, -1).filter((_, i) => i % 2 === 1);
    let [x, y] = [start.x + box.width / 2, start.y];
    let path = `M${x},${y}`;
    for (const next of [...passed, end]) {
      const left = next.x - box.width / 2;
      path += `C${(x + left) / 2},${y} ${(x + left) / 2},${next.y} ${left},${next.y}`;
      [x, y] = [left + box.width, next.y];
      if (next !== end) path += `H${x}`;
    }
    return { from, to, path };
  };
  const { width = 0, height = 0 } = graph.graph() as { width?: number; height?: number };
  const places = new Map(ids.map((id) => [id, { x: centre(id).x - box.width / 2, y: centre(id).y - box.height / 2 }]));
  return { width, height, places, edges: edges.map(route) };
}
