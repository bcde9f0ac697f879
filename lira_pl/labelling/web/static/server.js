// Talking to `lira label`. Every address is relative, so it carries the link's token and any proxy's prefix.

const STOPPED = "lira label has stopped, or cannot be reached. Every saved answer is safe. "
  + "If you run the command or show() again, go on in the new page.";

export class Disconnection extends Error {}

export const get = (path, query = {}) => request(`api/${path}?${new URLSearchParams(query)}`);

export const post = (path, content) => request(`api/${path}`, {
  method: "POST",
  headers: { "Content-Type": "application/json" },
  body: JSON.stringify(content),
});

async function request(address, options) {
  const response = await fetch(address, options).catch(() => null);
  if (!response?.headers.has("X-Lira")) throw new Disconnection(STOPPED); // A proxy may reply in its place.
  if (response.status === 403) throw new Disconnection(await response.text());
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
