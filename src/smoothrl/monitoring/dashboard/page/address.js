// What is on show is in the page's address, so that a reload or a link comes back to it.

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function link(changes) {
  const stated = Object.entries({ ...address(), ...changes }).filter(([, value]) => (value ?? "") !== "");
  return `#${new URLSearchParams(stated).toString().replaceAll("%2F", "/")}`;
}

export const go = (changes) => (location.hash = link(changes));

// For what changes too often to be a step in the browser's history.
export const note = (changes) => history.replaceState(null, "", link(changes));
