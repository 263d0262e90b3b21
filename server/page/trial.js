// The form that tries a model with JSON, text or an image.
import { $, bar, cell, make, number, pathOf, say, send } from "./parts.js";

const MOST_SHOWN = 4000, LARGEST_EXAMPLE = 4096;
let model, job, mode, image, asked = 0;

const lines = () => $("text").value.split(/\r?\n/).filter(line => line.trim());
const textRequest = (path, body) => [path, JSON.stringify({ model: model.name, ...body })];
const showText = text => make("pre", {}, text.length > MOST_SHOWN ? `${text.slice(0, MOST_SHOWN)} …` : text);

function showScores(text) {
  const rows = JSON.parse(text).slice(0, 10).map(item => make("tr", {},
    make("td", { className: "name" }, item.label ?? item.text),
    make("td", { className: "actions" }, bar(["ember", Math.max(item.score, 0)]), item.score.toFixed(3))));
  return make("table", {}, ...rows);
}

function showVectors(text) {
  const vectors = JSON.parse(text), cosine = vector => vector.reduce((sum, x, i) => sum + x * vectors[0][i], 0);
  const rows = vectors.map((vector, i) => make("tr", {},
    cell(make("code", {}, `${vector.slice(0, 4).map(x => x.toFixed(3)).join(", ")}, …`)),
    cell(i ? `cosine with the first: ${cosine(vector).toFixed(3)}` : `${vector.length} dimensions`)));
  return make("table", {}, ...rows);
}

async function imageRequest() {
  const reader = new FileReader();
  await new Promise((onload, onerror) => Object.assign(reader, { onload, onerror }).readAsDataURL(image));
  const input = { name: job.inputs[0].name, datatype: "BYTES", shape: [1], data: [reader.result] };
  return [`v2/models/${pathOf(model)}/infer`, JSON.stringify({ inputs: [input] })];
}

const MODES = {
  embed: { title: "Embed", hint: "One sentence a line", show: showVectors,
    request: () => textRequest("embed", { inputs: lines() }) },
  rerank: { title: "Rerank", hint: "One text a line", show: showScores,
    request: () => textRequest("rerank", { query: $("query").value, texts: lines(), return_text: true }) },
  predict: { title: "Classify", hint: "A sentence", show: showScores,
    request: () => textRequest("predict", { inputs: $("text").value }) },
  classify: { title: "Image", show: showScores, request: () => [`v1/models/${pathOf(model)}:classify`, image] },
  image: { title: "Image", show: showText, request: imageRequest },
  json: { title: "JSON", hint: "A V2 inference request", show: showText,
    request: () => [`v2/models/${pathOf(model)}/infer`, $("text").value] },
};

function exampleRequest() {
  const inputs = job.inputs.map(({ name, datatype, shape: declared }) => {
    const shape = declared.map(size => (size < 0 ? 1 : size)), count = shape.reduce((a, b) => a * b, 1);
    const data = count > LARGEST_EXAMPLE ? [] : Array(count).fill(datatype === "BOOL" ? true : 1);
    return `  ${JSON.stringify({ name, datatype, shape, data })}`;
  });
  return `{"inputs": [\n${inputs.join(",\n")}\n]}`;
}

function choose(name) {
  mode = MODES[name];
  asked++;
  Object.assign($("text"), { hidden: !mode.hint, placeholder: mode.hint, value: name === "json" ? exampleRequest() : "" });
  $("query").hidden = name !== "rerank";
  $("drop").hidden = Boolean(mode.hint);
  $("answer").replaceChildren();
  say($("timing"), "");
}

async function submit() {
  const turn = ++asked, began = performance.now();
  try {
    if (!mode.hint && !image) throw new Error("Choose an image first.");
    const [path, body] = await mode.request();
    const response = await send(path, "POST", body), text = await response.text();
    if (turn !== asked) return;
    const cut = response.headers.has("Hearth-Truncated") ? "; the text was truncated" : "";
    const snapshot = decodeURIComponent(escape(response.headers.get("Hearth-Snapshot")));
    say($("timing"), `${number(performance.now() - began)} ms, from ${snapshot}${cut}`, "quiet");
    $("answer").replaceChildren(mode.show(text));
  } catch (error) {
    if (turn !== asked) return;
    say($("timing"), "");
    $("answer").replaceChildren(make("p", { className: "bad" }, error.message));
  }
}

function takeImage(file) {
  if (!file) return;
  image = file;
  URL.revokeObjectURL($("preview").src);
  Object.assign($("preview"), { src: URL.createObjectURL(file), hidden: false });
  submit();
}

export function resetTrial(chosen, defaultJob) {
  [model, job] = [chosen, defaultJob];
  // The text routes name no version, so they reach only the default one.
  const names = [...model.routes.filter(name => model.default || !MODES[name].hint), "json"];
  $("modes").replaceChildren(...names.map((name, i) => make("label", {},
    make("input", { type: "radio", name: "mode", checked: !i, onchange: () => choose(name) }), ` ${MODES[name].title}`)));
  choose(names[0]);
}

$("trial").onsubmit = event => { event.preventDefault(); submit(); };
$("image").onchange = () => takeImage($("image").files[0]);
$("drop").ondragover = event => { event.preventDefault(); $("drop").classList.add("over"); };
$("drop").ondragleave = () => $("drop").classList.remove("over");
$("drop").ondrop = event => {
  event.preventDefault();
  $("drop").classList.remove("over");
  takeImage(event.dataTransfer.files[0]);
};
