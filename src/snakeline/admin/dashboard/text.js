// Elements and words. Strings only ever become text nodes, since most are callers'.

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

function duration(ms) {
  if (ms < 10) return `${ms.toFixed(1)} ms`;
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120000) return `${(ms / 1000).toFixed(ms < 10000 ? 2 : 0)} s`;
  return `${Math.round(ms / 60000)} min`;
}

const greatest = (numbers, least) => numbers.reduce((a, b) => Math.max(a, b), least);
const total = (numbers) => numbers.reduce((a, b) => a + b, 0);

// An element that has not changed is left alone, so that it keeps its focus and any selection.
function show(parent, children) {
  children.forEach((child, at) => {
    const shown = parent.children[at];
    if (!shown) parent.append(child);
    else if (!shown.isEqualNode(child)) shown.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}
