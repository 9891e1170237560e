// Reads a table panel and Prometheus's answers to its queries, and prints the rows that it shows.
const { JSDOM } = require("jsdom");
const { window } = new JSDOM("", { url: "http://127.0.0.1" });
Object.assign(globalThis, { window, document: window.document, localStorage: window.localStorage });
const grafana = require("@grafana/data");

grafana.standardTransformersRegistry.setInit(() =>
  [...new Set(Object.values(grafana.standardTransformers))].map((transformation) => ({
    id: transformation.id,
    name: transformation.id,
    transformation,
  })),
);

// As Grafana's Prometheus data source shapes an instant query in the table format.
function frame(refId, rows, isAlone) {
  const labels = [...new Set(rows.flatMap((row) => Object.keys(row.metric)))].sort();
  return grafana.toDataFrame({
    refId,
    fields: [
      { name: "Time", type: "time", values: rows.map((row) => row.value[0] * 1000) },
      ...labels.map((name) => ({ name, type: "string", values: rows.map((row) => row.metric[name] ?? "") })),
      { name: isAlone ? "Value" : `Value #${refId}`, type: "number", values: rows.map((row) => +row.value[1]) },
    ],
  });
}

const { panel, results } = JSON.parse(require("fs").readFileSync(0, "utf8"));
// Even a query without rows has a frame, so its refId counts.
const frames = Object.entries(results).map(([refId, rows]) => frame(refId, rows, panel.targets.length === 1));
grafana.transformDataFrame(panel.transformations, frames).subscribe((shown) => {
  const tables = shown.map((each) =>
    Array.from({ length: each.length }, (_, row) =>
      Object.fromEntries(each.fields.map((f) => [grafana.getFieldDisplayName(f, each, shown), f.values[row] ?? null])),
    ),
  );
  console.log(JSON.stringify(tables));
});
