// The live pictures of one robot. It sends them only while a page that can be seen asks for them.

import { address } from "./address.js";
import { $, element, json, sleep } from "./parts.js";

const POLL_MS = 200;
let wanted = null; // the robot's name, which is empty outside a fleet
let shown = null;

export function watchCameras(isWanted, robots) {
  const chosen = robots?.find((one) => one.name === address().robot) ?? robots?.find((one) => !["left", "cut off"].includes(one.state)) ?? robots?.[0];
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
    mark(holder.children[i], is_frozen && `unchanged for ${Math.round(age_sec)} s`);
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

function mark(figure, cause) {
  figure.className = cause ? "frozen" : "";
  figure.lastChild.textContent = `${figure.firstChild.alt}: ${cause ? `frozen, ${cause}` : "live"}`;
}

(async () => {
  for (;;) {
    const robot = wanted;
    if (robot !== null && !document.hidden) {
      try {
        const { cameras } = await json("dashboard/cameras", { robot }, { timeoutMs: 2000 });
        if (robot === wanted) show(robot, cameras);
      } catch {
        for (const figure of $("live-cameras").children) mark(figure, "no connection");
      }
    }
    await sleep($("live").hidden ? 3 * POLL_MS : POLL_MS);
  }
})();
