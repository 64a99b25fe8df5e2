// The last few minutes of one pool, put together from the answers so far.

const SECONDS_KEPT = 300;
const MOST_BARS = 30000;
const MOST_NOTABLE = 5;

function toBar([id, worker, began, ended, wait, kind, joined]) {
  return { id, worker, began, ended, wait, kind, joined };
}

class Store {
  constructor(run) {
    this.run = run;
    this.now = 0;
    this.count = 0;
    this.bars = [];
    this.running = [];
    this.gaps = []; // Times for which not every bar is known.
    this.lengths = [];
    this.uses = [];
    this.slowest = [];
    this.failed = [];
  }

  takeIn(news) {
    const from = news.now - SECONDS_KEPT;
    const add = (old, more, timeOf) => old.concat(more).filter((each) => timeOf(each) > from);
    if (news.complete_from > this.now) this.addGap(this.now, news.complete_from);
    this.bars = add(this.bars, news.bars.map(toBar).reverse(), (bar) => bar.ended);
    if (this.bars.length > MOST_BARS) {
      const until = this.bars.splice(0, this.bars.length - MOST_BARS).at(-1).ended;
      const later = this.gaps.filter(([, ended]) => ended > until);
      this.gaps = [[0, until]];
      for (const gap of later) this.addGap(...gap);
    }
    this.gaps = this.gaps.filter(([, ended]) => ended > from);
    this.running = news.running.map((bar) => ({ ...toBar(bar), isRunning: true }));
    this.lengths = add(this.lengths, news.lengths, ([time]) => time);
    this.uses = add(this.uses, news.uses, ([, ended]) => ended);
    this.slowest = add(this.slowest, news.slowest, (each) => each.ended);
    this.failed = add(news.failed, this.failed, (each) => each.ended).slice(0, MOST_NOTABLE);
    this.now = news.now;
    this.count = news.count;
  }

  addGap(began, ended) {
    const last = this.gaps.at(-1);
    if (last && last[1] >= began) last[1] = ended;
    else this.gaps.push([began, ended]);
  }

  slowestSince(from) {
    const within = this.slowest.filter((each) => each.ended > from);
    return within.sort((a, b) => b.seconds - a.seconds).slice(0, MOST_NOTABLE);
  }

  // One for each worker, even one that has left, with a row of bars for each slot in use.
  lanes(workers, from) {
    const lanes = new Map();
    const laneOf = (name, state = "gone") => {
      if (!lanes.has(name)) {
        lanes.set(name, { name, state, bars: [], uses: [], rows: 0, requests: 0, busy: 0 });
      }
      return lanes.get(name);
    };
    for (const worker of workers) laneOf(worker.name, worker.state).revision = worker.revision;
    for (const bar of this.bars.concat(this.running)) {
      if (bar.ended > from) laneOf(bar.worker).bars.push(bar);
    }
    for (const [began, ended, used] of this.uses) {
      if (ended <= from) continue;
      for (const [name, [slots, requests]] of Object.entries(used)) {
        const lane = laneOf(name);
        lane.uses.push({ began, ended, slots });
        lane.requests += requests;
        lane.busy += slots * (ended - Math.max(began, from));
      }
    }
    for (const lane of lanes.values()) {
      const rowEnds = [];
      let before;
      for (const bar of lane.bars.sort((a, b) => a.began - b.began || a.joined - b.joined)) {
        const sharesSlot = bar.joined && bar.began === before?.began; // A batch holds only one.
        const row = sharesSlot ? before.row : rowEnds.findIndex((ended) => ended <= bar.began);
        bar.row = row < 0 ? rowEnds.length : row;
        rowEnds[bar.row] = Math.max(rowEnds[bar.row] ?? 0, bar.ended);
        before = bar;
      }
      lane.rows = greatest(lane.uses.map((use) => Math.ceil(use.slots - 0.01)), rowEnds.length);
    }
    return [...lanes.values()];
  }
}
