// What each tenant has used of the pool's models.

const USAGE_HEADINGS = ["requests", "errors", "waited", "work", "input", "cached", "output"];

function usageCells(row) {
  const mark = row.estimated_requests ? "~" : "";
  return [
    count(row.requests),
    count(row.errors),
    duration(row.wait_seconds * 1000),
    duration(row.work_seconds * 1000),
    mark + count(row.input_tokens),
    count(row.cached_tokens),
    mark + count(row.output_tokens),
  ];
}

function limitLine(tenant) {
  const against = (name) => count(tenant[name]) + (tenant[`max_${name}`] === null ? "" : ` of ${count(tenant[`max_${name}`])}`);
  return line(`${tenant.tenant}, in all pools: ${against("running")} running, ${against("waiting")} waiting`);
}

function usageLines({ since, rows, more, limits }) {
  if (!rows.length && !limits.length) return [];
  const tableRow = (tag, names, cells) =>
    element("tr", "", names.map((name) => element(tag, "name", name)), cells.map((cell) => element(tag, "", cell)));
  const heading = tableRow("th", ["tenant", "model"], USAGE_HEADINGS);
  const body = rows.map((row) => tableRow("td", [row.tenant, row.model || "-"], usageCells(row)));
  return [
    element("h2", "", `Usage since ${new Date(since).toLocaleString()}`),
    ...limits.map(limitLine),
    rows.length > 0 && element("table", "", heading, body),
    rows.some((row) => row.estimated_requests) && remark("~ includes estimated tokens."),
    more > 0 && remark(`snakeline usage lists ${count(more)} more.`),
  ].filter(Boolean);
}
