// A surface with every component of the catalog, as a model might write it.
const text = (id, value, more) => ({ id, component: "Text", text: value, ...more });
const send = (name, context = {}) => ({ event: { name, context } });

export const everyComponent = {
  components: [
    { id: "root", component: "Column", children: ["title", "stats", "chart", "table", "rule", "tabs", "bad"] },
    text("title", { call: "formatString", args: { value: "${/name}, in ${formatDate(value: ${/day}, format: 'MMMM yyyy')}" }, returnType: "string" }, { variant: "h2" }),
    { id: "stats", component: "Row", children: { path: "/stats", componentId: "stat" } },
    { id: "stat", component: "Stat", label: { path: "label" }, value: { path: "value" } },
    { id: "chart", component: "Chart", variant: "bar", rows: { path: "/rows" }, x: "name", series: [{ key: "reads", label: "Reads" }, { key: "writes", label: "Writes" }] },
    { id: "table", component: "Table", rows: { path: "/rows" }, columns: [{ key: "name", label: "Store" }, { key: "reads", label: "Reads", align: "end" }] },
    { id: "rule", component: "Divider" },
    { id: "tabs", component: "Tabs", tabs: [{ title: "Ask", child: "card" }, { title: "More", child: "more" }] },
    { id: "card", component: "Card", child: "form" },
    { id: "form", component: "Column", children: ["question", "store", "deep", "size", "day", "send"] },
    { id: "question", component: "TextField", label: "Follow-up", value: { path: "/question" } },
    { id: "store", component: "ChoicePicker", label: "Store", value: { path: "/store" }, options: [{ label: "SQLite", value: "sqlite" }, { label: "PostgreSQL", value: "pg" }] },
    { id: "deep", component: "CheckBox", label: "In depth", value: { path: "/deep" } },
    { id: "size", component: "Slider", label: "Writers", value: { path: "/size" }, max: 10 },
    { id: "day", component: "DateTimeInput", label: "As of", value: { path: "/day" }, enableDate: true },
    {
      id: "send", component: "Button", child: "label", variant: "primary", action: send("submit", { question: { path: "/question" }, store: { path: "/store" } }),
      checks: [{ condition: { call: "required", args: { value: { path: "/question" } }, returnType: "boolean" }, message: "Ask something." }],
    },
    text("label", "Send"),
    { id: "more", component: "List", children: ["notice", "progress", "timeline", "icon", "image", "video", "audio", "modal", "approval"] },
    { id: "notice", component: "Notice", tone: "warning", text: "<b>Plain</b> text" },
    { id: "progress", component: "Progress", label: "Done", value: 0.4 },
    { id: "timeline", component: "Timeline", items: [{ title: "Start", time: "Monday", detail: "One file" }, { title: "Move", time: "Later" }] },
    { id: "icon", component: "Icon", name: "check" },
    { id: "image", component: "Image", url: "https://example.com/a.png" },
    { id: "video", component: "Video", url: "https://example.com/a.mp4" },
    { id: "audio", component: "AudioPlayer", url: "https://example.com/a.mp3" },
    { id: "modal", component: "Modal", trigger: "open", content: "inside" },
    text("open", "Details"),
    text("inside", "There are none."),
    { id: "approval", component: "Approval", title: "Go on?", approve: send("rerun"), reject: send("request_data") },
    { id: "bad", component: "Script", source: "alert(1)" },
  ],
  data: {
    name: "Stores", day: "2027-01-04", question: "", store: [], deep: false, size: 2,
    stats: [{ label: "Stores", value: 2 }, { label: "Fastest", value: "SQLite" }],
    rows: [{ name: "SQLite", reads: 90, writes: 20 }, { name: "PostgreSQL", reads: 60, writes: 45 }],
  },
};
