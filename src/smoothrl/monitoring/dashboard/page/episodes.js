// The list of episodes. Until a set is chosen, it follows the one that the run is filling.

import { address, go } from "./address.js";
import { $, element, fill, isAimedAt, json, number, pill, table, versionName } from "./parts.js";

let listed = { choice: null, size: null };
let set = null;

export async function listEpisodes({ sets, newest, status }) {
  const { set: stated = "", only = "", from, a, b } = address();
  fill("set", element("option", { value: "" }, "follow the run"), ...Object.keys(sets).map((name) => element("option", { value: name }, name)));
  $("set").value = stated in sets ? stated : "";
  $("only").value = only;
  const wanted = stated in sets ? stated : newest;
  if (!wanted) return fill("episodes", table([], [], "No episode has ended yet."));
  const now = { choice: JSON.stringify([stated, only, from, a, b]), size: `${wanted} ${sets[wanted]} ${status.training?.success} ${status.episodes} ${Math.floor(Date.now() / 5000)}` };
  if (now.choice === listed.choice && (now.size === listed.size || isAimedAt("episodes"))) return;
  const page = await json("dashboard/episodes", { set: wanted, only, from });
  listed = now;
  set = wanted;
  const rows = page.rows.map((row) => [
    row.index, pill(row.outcome), number(row.env_return), row.ticks, row.trouble || "", versionName(row.version), [row.task, row.robot].filter(Boolean).join(" · "),
    [opener("View", { a: `${set}/${row.index}`, b: "", frame: "" }), " ", a ? opener("Beside", { b: `${set}/${row.index}` }) : ""],
  ]);
  const robot = ["Task", "Robot"].filter((name) => page.rows.some((row) => row[name.toLowerCase()])).join(" · ");
  const columns = [`Episode of ${set}`, "Outcome", ["Return", "minor"], ["Frames", "minor"], ["Late or held", "minor"], "Head", [robot, "minor text"], ["", "actions"]];
  fill("episodes", table(columns, rows, "There is none."));
  Object.assign($("newer"), { disabled: page.newer === null, value: page.is_near ? "" : page.newer });
  Object.assign($("older"), { disabled: page.older === null, value: page.older });
}

const opener = (text, changes) => element("button", { value: JSON.stringify(changes) }, text);

$("episodes").onclick = ({ target }) => {
  if (target.value) go(JSON.parse(target.value));
};
$("set").onchange = $("only").onchange = () => go({ set: $("set").value, only: $("only").value, from: "" });
$("newer").onclick = $("older").onclick = ({ target }) => go({ set, from: target.value });
$("jump").onsubmit = (event) => {
  event.preventDefault();
  const index = $("number").valueAsNumber;
  if (set) go({ set, only: "", from: index, a: `${set}/${index}`, b: "", frame: "" });
};
