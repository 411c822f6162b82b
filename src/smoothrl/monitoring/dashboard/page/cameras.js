// The live pictures of one robot. It sends them only while a page that can be seen asks for them.

import { address } from "./address.js";
import { $, element, json, sleep } from "./parts.js";

const POLL_MS = 200;
const AT_REST = ["starting", "waiting", "judging", "idle", "paused", "halted", "estopped"];
let wanted = null; // the robot's name, which is empty outside a fleet
let shown = null;
let isAtRest = false; // a robot that rests may take no new pictures

export function watchCameras(isWanted, { state, robots }, name = address().robot) {
  const chosen = robots?.find((one) => one.name === name) ?? robots?.find((one) => !["left", "cut off"].includes(one.state)) ?? robots?.[0];
  isAtRest = AT_REST.includes(chosen?.state ?? state);
  if (!isWanted) wanted = null;
  else if (robots) wanted = chosen?.name ?? null;
  else wanted = "";
  if (wanted !== shown) show(wanted, []);
}

function show(robot, cameras) {
  const holder = $("live-cameras");
  shown = robot;
  $("live").hidden = !cameras.length;
  $("live-title").textContent = robot ? `Cameras of ${robot}` : "Cameras";
  if (holder.children.length !== cameras.length) holder.replaceChildren(...cameras.map(() => element("figure", {}, element("img"), element("figcaption"))));
  cameras.forEach(({ name, jpeg, age_sec, is_frozen, start }, i) => {
    Object.assign(holder.children[i].firstChild, { src: `data:image/jpeg;base64,${jpeg}`, alt: name });
    const unchanged = `unchanged for ${Math.round(age_sec)} s`;
    if (!is_frozen) mark(holder.children[i], "live", false);
    else if (isAtRest) mark(holder.children[i], unchanged, false);
    else mark(holder.children[i], `frozen, ${unchanged}`, true);
    overlay(holder.children[i], start);
  });
}

// The start of the pair's first trial shows through the live picture, until the two scenes match.
function overlay(figure, start) {
  const picture = figure.firstChild;
  let ghost = figure.querySelector(".start");
  if (!start) {
    ghost?.remove();
    return;
  }
  if (!ghost) {
    ghost = element("img", { className: "start", alt: "the start of the pair's first trial" });
    picture.after(ghost);
  }
  ghost.src = `data:image/jpeg;base64,${start}`;
  figure.lastChild.textContent += ", under the start of the pair's first trial";
}

function mark(figure, text, isFault) {
  figure.className = isFault ? "frozen" : "";
  figure.lastChild.textContent = `${figure.firstChild.alt}: ${text}`;
}

(async () => {
  for (;;) {
    const robot = wanted;
    if (robot !== null && !document.hidden) {
      try {
        const { cameras } = await json("dashboard/cameras", { robot }, { timeoutMs: 2000 });
        if (robot === wanted) show(robot, cameras);
      } catch {
        for (const figure of $("live-cameras").children) mark(figure, "frozen, no connection", true);
      }
    }
    await sleep($("live").hidden ? 3 * POLL_MS : POLL_MS);
  }
})();
