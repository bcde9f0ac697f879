// Talking to `lira label`. Every address is relative, so it carries the link's token.

const STOPPED = "lira label has stopped, or cannot be reached. Every saved answer is safe. "
  + "If you run the command again, go on in the new link that it prints.";
const RESTARTED = "lira label has been started again, so this tab is out of date. "
  + "Every saved answer is safe. Go on in the new link that the command printed.";

export class Disconnection extends Error {}

export const get = (path, query = {}) => request(`api/${path}?${new URLSearchParams(query)}`);

export const post = (path, content) => request(`api/${path}`, {
  method: "POST",
  headers: { "Content-Type": "application/json" },
  body: JSON.stringify(content),
});

async function request(address, options) {
  const response = await fetch(address, options).catch(() => { throw new Disconnection(STOPPED); });
  if (response.status === 403) throw new Disconnection(RESTARTED);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
