// Asks for news once a second, and answers the user.

const INTERVAL_MS = 1000;
const PATIENCE_MS = 10000;

const timeline = new Timeline(byId("timeline"));
const main = document.querySelector("main");
let wantedPool = location.hash.slice(1);
let store = new Store("");
let latest = null;
let isPaused = false;
let timer;
let turn = 0; // An answer to any but the latest question is dropped.

async function ask(path) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  const found = await response.json();
  if (!response.ok) throw Object.assign(new Error(found.error), { status: response.status });
  return found;
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  if (latest && (isPaused || document.hidden)) return;
  const query = { pool: wantedPool, run: store.run, count: store.count, since: store.now };
  const answer = await ask(`dashboard/data?${new URLSearchParams(query)}`).catch((error) => error);
  if (mine !== turn) return;
  if (answer.status === 401) return askForToken();
  timer = setTimeout(refresh, INTERVAL_MS);
  const isLost = answer instanceof Error;
  byId("connection").classList.toggle("lost", isLost);
  main.classList.toggle("stale", isLost);
  if (isLost) {
    byId("connection").textContent = "cannot reach the dispatcher; trying again";
    return;
  }
  if (answer.run !== store.run) store = new Store(answer.run);
  store.takeIn(answer.timeline);
  latest = answer;
  render();
}

function askForToken() {
  const wasWrong = sessionStorage.getItem("token") !== null;
  sessionStorage.removeItem("token");
  byId("login-trouble").textContent = wasWrong ? "That is not its token." : "";
  [byId("login").hidden, main.hidden] = [false, true];
  byId("token").focus();
}

function render() {
  if (!latest || !byId("login").hidden) return;
  const { pool, pools } = latest;
  const span = Number(byId("span").value);
  main.hidden = false;
  byId("connection").textContent = `${latest.accepting ? "serving" : "draining"} on ${latest.listen}`;
  show(byId("pools"), pools.map((name) => new Option(name)));
  Object.assign(byId("pools"), { hidden: pools.length < 2, value: pool.name });
  const failures = latest.deploys.map((deploy) => deploy.error).filter(Boolean);
  const warnings = [...failures, ...(latest.group?.warnings ?? []), ...pool.warnings];
  show(byId("warnings"), warnings.map((warning) => element("li", "", warning)));
  byId("summary").textContent =
    `Pool ${pool.name}: ${count(pool.running)} running, ${count(pool.waiting)} waiting` +
    (latest.group?.members.length > 1 ? `, on this one of ${latest.group.members.length} dispatchers` : "");
  show(byId("panels"), allPanels(latest, store, span));
  show(byId("usage"), usageLines(latest.usage));

  const lanes = store.lanes(pool.workers, store.now - span);
  const filter = byId("filter").value.trim().toLowerCase();
  byId("balance").textContent = describeBalance(lanes, span);
  timeline.draw(store, lanes.filter((lane) => lane.name.toLowerCase().includes(filter)), span);
}

// Callers may reuse an id, so `at` says which of its requests is meant.
async function openStory(id, at) {
  let shown;
  try {
    const query = at ? `?at=${at}` : "";
    const found = await ask(`requests/${encodeURIComponent(id)}${query}`);
    shown = found.stories.map(storyArticle);
  } catch (error) {
    shown = [line(error.status ? error.message : "The dispatcher gave no story.")];
  }
  byId("story-body").replaceChildren(...shown);
  byId("tip").hidden = true;
  if (!byId("story").open) byId("story").showModal();
}

function showTip(event) {
  const { lane, bar } = timeline.pick(event.offsetX, event.offsetY);
  const tip = byId("tip");
  tip.hidden = !lane;
  timeline.canvas.style.cursor = bar ? "pointer" : "";
  if (!lane) return;
  const revision = lane.revision ? `, revision ${lane.revision}` : "";
  tip.textContent = `${lane.name}${revision}, ${lane.state}: ${counted(lane.requests, "request")}`;
  if (bar) {
    const work = `${duration((bar.ended - bar.began) * 1000)}${bar.isRunning ? " so far" : ""}`;
    tip.textContent += `\n${bar.id}\nwait ${duration(bar.wait * 1000)}, work ${work}`;
  }
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
}

function setPaused(paused) {
  isPaused = paused;
  byId("pause").setAttribute("aria-pressed", paused);
  refresh();
}

function onSubmit(form, act) {
  byId(form).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}

onSubmit("lookup", () => openStory(byId("request-id").value.trim()));
onSubmit("login", () => {
  // A header can hold nothing else, and neither can a token.
  sessionStorage.setItem("token", byId("token").value.trim().replace(/[^ -~]/g, "?"));
  [byId("token").value, byId("login").hidden] = ["", true];
  refresh();
});
byId("pools").addEventListener("change", (event) => {
  wantedPool = event.target.value;
  history.replaceState(null, "", `#${wantedPool}`);
  setPaused(false);
});
byId("pause").addEventListener("click", () => setPaused(!isPaused));
byId("span").addEventListener("change", render);
byId("filter").addEventListener("input", render);
// On the press, since the panel may have been redrawn by the release. A key makes only a click.
for (const type of ["mousedown", "click"]) {
  byId("panels").addEventListener(type, (event) => {
    const button = event.target.closest("[data-id]");
    if (button && !event.button && (type === "mousedown" || !event.detail)) {
      openStory(button.dataset.id, button.dataset.at);
    }
  });
}
timeline.canvas.addEventListener("mousemove", showTip);
timeline.canvas.addEventListener("mouseleave", () => (byId("tip").hidden = true));
timeline.canvas.addEventListener("click", (event) => {
  const { bar } = timeline.pick(event.offsetX, event.offsetY);
  if (bar) openStory(bar.id, bar.began);
});
addEventListener("resize", render);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
document.addEventListener("visibilitychange", refresh);
refresh();
