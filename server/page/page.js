// Reads the server's figures once a second, and shows the model that the address names.
import { $, bytes, cell, get, make, number, pathOf, say, update } from "./parts.js";
import { History, showPlots } from "./plots.js";
import { showSnapshots } from "./snapshots.js";
import { resetTrial } from "./trial.js";

let histories = new Map(), described, latest = Promise.resolve();

const linkTo = model => `#${new URLSearchParams({ model: model.name, version: model.version })}`;

function showList(models, chosen) {
  update($("models"), models.map(model => {
    const rate = histories.get(pathOf(model))?.points.at(-1)?.rate;
    const state = rate ? `${number(rate)} a second` : (model.state || "not loaded").toLowerCase();
    const className = model.state === "UNAVAILABLE" ? "bad" : "quiet";
    return make("a", { href: linkTo(model), ariaCurrent: String(model === chosen) },
      model.name, make("small", { className }, `version ${model.version}, ${state}`));
  }));
}

function describeJob(job) {
  const rows = side => job[`${side}s`].map(port => make("tr", {},
    make("td", { className: "quiet" }, side), make("td", { className: "name" }, make("code", {}, port.name)),
    cell(port.datatype), cell(`[${port.shape.join(", ")}]`)));
  return make("div", {},
    make("p", {}, job.name, make("span", { className: "quiet" }, job.batches ? ", batches requests" : ", runs each request alone")),
    make("table", {}, ...rows("input"), ...rows("output")));
}

async function showModel(model) {
  $("model").hidden = !model;
  if (!model) return;
  const standing = [`Version ${model.version}`, model.default && "the default", model.device && `on ${model.device}`];
  say($("name"), model.name);
  say($("standing"), standing.filter(Boolean).join(", "), "quiet");
  say($("reason"), model.reason, "bad");
  $("serving").hidden = !model.snapshots;
  if (!model.snapshots) return;
  showPlots(histories.get(pathOf(model)));
  const key = JSON.stringify([pathOf(model), model.routes, model.default]);
  if (key !== described) {
    const { jobs } = await get(`v2/models/${pathOf(model)}/jobs`);
    update($("jobs"), jobs.map(describeJob));
    resetTrial(model, jobs.find(job => job.default));
    described = key;
  }
  await showSnapshots(model, refresh);
}

async function read() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  const status = await get(`status.json?model=${encodeURIComponent(wanted.get("model") ?? "")}`);
  const { models } = status, serving = models.filter(model => model.counts);
  histories = new Map(serving.map(model => [pathOf(model), histories.get(pathOf(model)) ?? new History()]));
  for (const model of serving) histories.get(pathOf(model)).add(model.counts, status.clock, status.latency_bounds);
  const count = new Set(serving.map(model => model.name)).size;
  say($("summary"), [status.version, status.ready ? "ready" : "not ready", `${count} model${count === 1 ? "" : "s"}`,
    `${bytes(status.weight_bytes)} of weights`].join(" · "));

  const chosen = models.find(model => model.name === wanted.get("model") && model.version === wanted.get("version"));
  if (!chosen && models.length) location.replace(linkTo(serving.find(model => model.default) ?? models[0]));
  showList(models, chosen);
  await showModel(chosen);
}

// One at a time, so that a slow reply never overwrites a newer one.
function refresh() {
  return latest = latest.then(read).catch(error => say($("summary"), error.message, "bad"));
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, 1000);
}

window.onhashchange = $("token").onchange = refresh;
poll();
