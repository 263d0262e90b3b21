// The table of snapshots, and the changes that the admin token allows.
import { $, bar, bytes, cell, get, make, number, pathOf, say, send, update } from "./parts.js";

let model, stored, listedFor, refresh;

const adminPath = rest => `admin/models/${pathOf(model)}/${rest}`;
const snapshotPath = name => `snapshots/${encodeURIComponent(name)}`;

function row(snapshot) {
  const { name, live, traffic, own_bytes: own, bytes: all } = snapshot, isResident = all !== undefined;
  const state = live ? "live" : traffic ? "canary" : isResident ? "resident" : "on disk";
  const memory = isResident && [
    bar(["cool", (all - own) / all], ["ember", own / all]),
    make("span", { className: "cool" }, bytes(all - own)), " + ", make("span", { className: "ember" }, bytes(own)),
  ];
  const actions = stored && !live ? ["Load", "Canary"].map(title => make("button", { name: title, value: name }, title)) : [];
  return make("tr", {},
    make("td", { className: "name" }, name),
    make("td", { className: live ? "good" : traffic ? "ember" : "quiet" }, state),
    cell(isResident && `${number(100 * traffic)}%`),
    cell(snapshot.requests?.toLocaleString("en")), cell(snapshot.failures?.toLocaleString("en")),
    cell(...(memory || [])),
    make("td", { className: "actions" }, ...actions));
}

// Listing reads the disk, so it is done again only when something has changed.
async function list() {
  const key = JSON.stringify([pathOf(model), $("token").value, model.snapshots.map(each => [each.name, each.live])]);
  if (key === listedFor) return;
  listedFor = key;
  let problem = "Enter the admin token to upload, load and roll back.";
  stored = $("token").value && await get(adminPath("snapshots")).catch(error => { problem = error.message; });
  say($("locked"), stored ? "" : problem, "quiet");
  $("upload").hidden = !stored;
}

export async function showSnapshots(chosen, onChange) {
  if (model && pathOf(model) !== pathOf(chosen)) say($("outcome"), "");
  [model, refresh] = [chosen, onChange];
  await list();
  const resident = new Set(model.snapshots.map(each => each.name));
  const others = stored ? stored.snapshots.filter(each => !resident.has(each.name)) : [];
  update($("snapshots"), [...model.snapshots, ...others.map(({ name }) => ({ name }))].map(row));
}

async function change(method, path, body, describe) {
  say($("outcome"), "Working…", "quiet");
  try {
    say($("outcome"), describe(await (await send(adminPath(path), method, body)).json()), "good");
  } catch (error) {
    say($("outcome"), error.message, "bad");
  }
  listedFor = null;
  refresh();
}

// `if_live` stops a click from undoing a change that the page has not shown yet.
function switchTraffic(path, options) {
  const body = JSON.stringify({ ...options, if_live: model.snapshots.find(each => each.live).name });
  change("POST", path, body, reply => `${reply.live} is live${reply.canary ? ", with a canary" : ""}.`);
}

$("snapshots").onclick = ({ target }) => {
  if (!target.matches("button") || (target.name === "Canary" && !$("share").reportValidity())) return;
  switchTraffic(`${snapshotPath(target.value)}/load`, { traffic: target.name === "Load" ? 1 : $("share").value / 100 });
};
$("rollback").onclick = () => switchTraffic("rollback");
$("files").onchange = () => { $("snapshot-name").value = $("files").files[0]?.name.replace(/\..*/, "") ?? ""; };
$("upload").onsubmit = event => {
  event.preventDefault();
  const files = [...$("files").files], name = $("snapshot-name").value.trim(), form = new FormData();
  files.forEach(file => form.append("file", file));
  change("PUT", snapshotPath(name), files.length > 1 ? form : files[0], () => `${name} is uploaded.`);
};
