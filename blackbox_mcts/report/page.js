"use strict";
// Text only ever enters the page as text nodes. Branches are built when opened, so that a huge tree stays quick.
const { result, along, rewinds, nodes } = JSON.parse(document.getElementById("data").textContent);
const ROWS_AT_ONCE = 50, ALTERNATIVES = 8, PROMPT_SHOWN = 2000;
const $ = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}
const number = (value, decimals) => (value == null ? "" : value.toFixed(decimals));
const text = (value) => element("span", "text", value.replaceAll("\n", "↵"));

function filledTo(score, made) {
  made.style.setProperty("--score", `${100 * (score ?? 0)}%`);
  return made;
}

function row(tag, node, note) {
  const label = element("span", "", text(node.text), element("small", "", note));
  const score = filledTo(node.score, element("span", "score", number(node.score, 4)));
  const figures = [number(node.visits, 0), number(node.value, 2)].map((each) => element("span", "", each));
  return element(tag, `row ${node.won ? "won" : ""} ${node.pruned ? "pruned" : ""}`, label, score, ...figures);
}

function branch(node) {
  const others = node.children.filter((child) => !child.won);
  const counted = others.length ? `${others.length} ${node.won ? "more tried" : "below"}` : "";
  const note = node.pruned ? `pruned: ${node.pruned}` : [node.finish && "finished", counted].filter(Boolean).join(", ");
  if (!others.length) return row("div", node, note);
  const details = element("details", "", row("summary", node, note));
  details.addEventListener("toggle", () => list(details.appendChild(element("div", "branches")), others.sort(bestFirst)), { once: true });
  return details;
}

function bestFirst(a, b) {
  const differences = ["visits", "value", "score"].map((name) => (b[name] ?? -1e9) - (a[name] ?? -1e9));
  return differences.find(Boolean) ?? 0;
}

function list(box, waiting) {
  box.append(...waiting.slice(0, ROWS_AT_ONCE).map(branch));
  if (waiting.length <= ROWS_AT_ONCE) return;
  const more = box.appendChild(element("button", "", `Show more (${waiting.length - ROWS_AT_ONCE} left)`));
  more.onclick = () => { more.remove(); list(box, waiting.slice(ROWS_AT_ONCE)); };
}

function showWinner() {
  const shown = (part) => part.text ?? `⟨${part.type}⟩`;
  const said = ({ content }) => (Array.isArray(content) ? content.map(shown).join("\n") : (content ?? "⟨tool call⟩"));
  const turns = (messages) => messages.map((each) => `${each.role}: ${said(each)}\n`).join("");
  const whole = typeof result.prompt === "string" ? result.prompt : turns(result.prompt);
  const prompt = whole.length > PROMPT_SHOWN ? "…" + whole.slice(-PROMPT_SHOWN) : whole;
  const scores = result.scores.map((each) => `${each.name} ${number(each.score, 4)} ${each.verdict}`);
  const verdict = [result.satisfied ? "Satisfied" : `Not satisfied (${result.reason})`, ...scores, `ended by ${result.finish_reason}`];
  $("winner").classList.toggle("satisfied", result.satisfied);
  $("winner").append(
    element("p", "text", element("span", "prompt", prompt), element("b", "", result.text)),
    element("p", "", verdict.join(" · ")),
  );
}

function showBill() {
  for (const [name, value] of Object.entries({ method: result.method, ...result.usage })) {
    const shown = typeof value === "number" ? Number(value.toPrecision(7)) : value;
    if (value) $("bill").append(element("div", "", element("dt", "", name.replaceAll("_", " ")), element("dd", "", shown)));
  }
}

function showRewinds() {
  $("rewinds-part").hidden = !rewinds.length;
  $("rewind-count").append(`${rewinds.length}`);
  for (const { before, struck, instead, reason, won } of rewinds) {
    const replacement = element("ins", "", text(instead || "⟨a new draft⟩"));
    const change = element("div", "", element("span", "prompt", text(before)), element("del", "", text(struck)), replacement);
    $("rewinds").append(element("li", "", change, element("small", "", won ? reason : `${reason} (not in the final text)`)));
  }
}

function showOverruled() {
  $("overruled-part").hidden = !result.overruled.length;
  for (const { rule, repair, text: struck, probability, start } of result.overruled) {
    const sure = probability == null ? "" : `, which the model gave a probability of ${Number(probability.toPrecision(2))}`;
    const note = element("small", "", `${rule}: ${repair} at character ${start}${sure}`);
    $("overruled").append(element("li", "", element("div", "", element("del", "", text(struck))), note));
  }
}

function showScoreAlong() {
  $("along-part").hidden = along.every(([, score]) => score == null);
  for (const [part, score] of along) {
    const bar = filledTo(score, element("div", "bar"));
    $("along").append(element("div", "place", element("small", "", number(score, 2) || "–"), bar, text(part)));
  }
}

function showTree() {
  nodes[0].text = "⟨prompt⟩";
  for (const node of nodes) node.children = [];
  for (const node of nodes.slice(1)) nodes[node.parent].children.push(node);
  for (let node = nodes[0]; node; node = node.children.find((child) => child.won)) $("tree").append(branch(node));
  $("size").append(`${nodes.length - 1} nodes, ${nodes.filter((node) => node.pruned).length} pruned`);
  const setOpen = (selector, open) => document.querySelectorAll(selector).forEach((each) => (each.open = open));
  $("unfold").onclick = () => setOpen("#tree > details", true);
  $("fold").onclick = () => setOpen("#tree details", false);
}

function showAlternatives() {
  const finished = nodes.filter((node) => node.finish && !node.won).sort((a, b) => b.score - a.score);
  const others = result.alternatives.length
    ? result.alternatives
    : finished.slice(0, ALTERNATIVES).map((node) => ({ ...node, text: node.whole }));
  $("alternatives-part").hidden = !others.length;
  $("alternatives").append(...others.map((other) => row("div", other, "")));
}

showWinner();
showBill();
showOverruled();
showRewinds();
showScoreAlong();
showTree();
showAlternatives();
