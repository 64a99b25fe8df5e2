// Draws the queue's length, and under it a lane for each worker. All lanes have one scale, so the
// area that is filled is each worker's load.

const QUEUE_HEIGHT = 72;
const AXIS_HEIGHT = 22;
const LANES_TOP = QUEUE_HEIGHT + AXIS_HEIGHT;
const THINNEST_LANE = 3;
const THICKEST_LANE = 56;
const LABEL_HEIGHT = 13;
const REACH = 12; // Pixels from a bar within which the pointer means it.

class Timeline {
  constructor(canvas) {
    this.canvas = canvas;
    this.pen = canvas.getContext("2d");
    this.lanes = [];
  }

  draw(store, lanes, span) {
    Object.assign(this, { store, lanes, span, from: store.now - span });
    this.layOut();
    this.drawQueue();
    this.drawAxis();
    const busiest = greatest(lanes.map((lane) => lane.busy), 1e-9);
    lanes.forEach((lane, at) => {
      this.drawLane(lane, at);
      this.drawMargins(lane, at, busiest);
    });
    if (!lanes.length) this.write("No workers", this.left, LANES_TOP + 14, "dim", "left");
  }

  // The lane at that point, and the nearest bar in it, if any is in reach.
  pick(x, y) {
    const at = Math.floor((y - LANES_TOP) / this.laneHeight);
    const lane = this.lanes[at];
    if (!lane) return {};
    let [bar, nearest] = [undefined, Infinity];
    for (const each of x < this.left || x > this.right ? [] : lane.bars) {
      const box = this.boxOf(each, at);
      const across = Math.max(box.x - x, x - box.x - box.width, 0);
      const distance = Math.hypot(across, Math.max(box.y - y, y - box.y - box.height, 0));
      if (across < REACH && distance < nearest) [bar, nearest] = [each, distance];
    }
    return { lane, bar };
  }

  boxOf(bar, laneNumber) {
    const height = this.trackHeight / this.rows;
    const x = this.xOf(bar.began);
    const y = this.topOf(laneNumber) + this.trackHeight - (bar.row + 1) * height;
    return { x, y, width: this.xOf(bar.ended) - x, height };
  }

  layOut() {
    const { canvas, pen, lanes } = this;
    const top = canvas.getBoundingClientRect().top + scrollY;
    const room = Math.max(innerHeight - top - LANES_TOP - 56, 240);
    const fitting = Math.floor(room / Math.max(lanes.length, 1));
    this.laneHeight = Math.min(Math.max(fitting, THINNEST_LANE), THICKEST_LANE);
    this.trackHeight = this.laneHeight - Math.ceil(this.laneHeight / 8);
    this.rows = greatest(lanes.map((lane) => lane.rows), 1);
    const height = LANES_TOP + Math.max(lanes.length * this.laneHeight, 28) + LABEL_HEIGHT / 2;
    canvas.style.height = `${height}px`;
    const width = canvas.clientWidth;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    pen.textBaseline = "middle";
    const widest = greatest(lanes.map((lane) => pen.measureText(lane.name).width), 52);
    this.left = Math.ceil(Math.min(widest, width / 4)) + 10;
    this.width = width;
    this.right = width - (width < 600 ? 70 : 130);
    const style = getComputedStyle(canvas);
    const names = "text dim line lane prompt waited failed job load total".split(" ");
    this.colours = Object.fromEntries(names.map((n) => [n, style.getPropertyValue(`--${n}`)]));
  }

  xOf(time) {
    return this.left + (Math.max(time - this.from, 0) / this.span) * (this.right - this.left);
  }

  topOf(laneNumber) {
    return LANES_TOP + laneNumber * this.laneHeight;
  }

  drawQueue() {
    const { pen, left, right } = this;
    const all = this.store.lengths;
    const most = greatest(all.filter(([time]) => time > this.from).map(([, n]) => n), 0);
    this.fill("lane", left, 0, right - left, QUEUE_HEIGHT);
    pen.beginPath();
    for (let at = 1; at < all.length; at++) {
      const height = (all[at][1] / Math.max(most, 4)) * (QUEUE_HEIGHT - 4);
      const x = this.xOf(all[at - 1][0]);
      pen.rect(x, QUEUE_HEIGHT - height, this.xOf(all[at][0]) - x, height);
    }
    pen.fillStyle = this.colours.waited;
    pen.fill();
    this.write("queue", left - 10, QUEUE_HEIGHT / 2, "text", "right");
    this.write(`peak ${count(most)}`, right + 10, QUEUE_HEIGHT / 2, "text", "left");
  }

  drawAxis() {
    const y = QUEUE_HEIGHT + AXIS_HEIGHT / 2;
    const ticks = this.width < 600 ? 2 : 5;
    for (let tick = 0; tick <= ticks; tick++) {
      const ago = (this.span * tick) / ticks;
      const side = tick === 0 ? "right" : tick === ticks ? "left" : "center";
      this.write(ago ? `−${ago} s` : "now", this.xOf(this.store.now - ago), y, "dim", side);
    }
    this.write(this.width < 600 ? "load" : "load and requests", this.right + 10, y, "dim", "left");
  }

  drawLane(lane, at) {
    const { pen, trackHeight } = this;
    const top = this.topOf(at);
    this.fill("lane", this.left, top, this.right - this.left, trackHeight);
    pen.beginPath();
    for (const use of lane.uses) {
      for (const [began, ended] of this.store.gaps) {
        if (began >= use.ended || ended <= use.began) continue;
        const x = this.xOf(Math.max(began, use.began));
        const height = Math.max((use.slots / this.rows) * trackHeight, 0.5);
        pen.rect(x, top + trackHeight - height, this.xOf(Math.min(ended, use.ended)) - x, height);
      }
    }
    pen.fillStyle = this.colours.total;
    pen.fill();
    for (const bar of lane.bars) {
      const { x, y, width, height } = this.boxOf(bar, at);
      const least = bar.kind === "failed" ? 2 : 0.5;
      pen.globalAlpha = bar.isRunning ? 0.6 : 1;
      // On whole pixels, or the line between two bars would blur away.
      const [from, to] = width > 3 ? [Math.round(x), Math.round(x + width) - 1] : [x, x + width];
      this.fill(bar.kind, from, y, Math.max(to - from, least), height - (height > 5));
    }
    pen.globalAlpha = 1;
  }

  // Thin lanes cannot all be named. The pointer and the filter say which is which.
  drawMargins(lane, at, busiest) {
    const top = this.topOf(at);
    const middle = top + this.trackHeight / 2;
    const isUnwell = ["down", "contained", "left_out"].includes(lane.state);
    if (at % Math.ceil(LABEL_HEIGHT / this.laneHeight) === 0) {
      const colour = isUnwell ? "failed" : lane.state === "ready" ? "text" : "dim";
      this.write(this.shortened(lane.name), this.left - 10, middle, colour, "right");
    }
    if (lane.state !== "ready") {
      this.fill(isUnwell ? "failed" : "dim", this.left - 6, top, 4, this.trackHeight);
    }
    const hasNumbers = this.laneHeight >= LABEL_HEIGHT && this.width >= 600;
    const length = (this.width - this.right - (hasNumbers ? 62 : 10)) * (lane.busy / busiest);
    const height = Math.min(this.trackHeight, 10);
    this.fill("total", this.right + 10, middle - height / 2, length, height);
    if (hasNumbers) this.write(count(lane.requests), this.width, middle, "text", "right");
  }

  // Names of one pool tend to differ at their ends.
  shortened(name) {
    let end = name.slice(-80);
    while (this.pen.measureText(end).width > this.left - 9) end = end.slice(1);
    return end === name ? name : `…${end.slice(2)}`;
  }

  fill(colour, x, y, width, height) {
    this.pen.fillStyle = this.colours[colour];
    this.pen.fillRect(x, y, width, height);
  }

  write(text, x, y, colour, side) {
    Object.assign(this.pen, { fillStyle: this.colours[colour], textAlign: side });
    this.pen.fillText(text, x, y);
  }
}

function describeBalance(lanes, span) {
  const serving = lanes.filter((lane) => lane.state === "ready");
  const busy = total(serving.map((lane) => lane.busy));
  const lately = `In the last ${span < 60 ? `${span} s` : `${span / 60} min`}`;
  if (!busy) return `${lately}, no worker in service has worked.`;
  const ended = `${lately}, ${counted(total(lanes.map((lane) => lane.requests)), "request")} ended.`;
  if (serving.length < 2) return ended;
  const sorted = serving.sort((a, b) => b.busy - a.busy);
  const percent = (part) => `${(100 * part).toFixed(serving.length > 20 ? 2 : 0)}%`;
  const share = (lane) => `${percent(lane.busy / busy)} (${lane.name})`;
  const even = `even would be ${percent(1 / serving.length)}`;
  return `${ended} Shares of the load run from ${share(sorted.at(-1))} to ${share(sorted[0])}; ${even}.`;
}
