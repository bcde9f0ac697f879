// Talking to `lira label`. Every address is relative, so it carries the link's token.

export async function get(path, query = {}) {
  return request(`api/${path}?${new URLSearchParams(query)}`);
}

let lastChange = Promise.resolve();

// Changes are sent one after another, so that the journal has them in the order of the keys.
export function post(path, content = {}) {
  const options = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(content),
  };
  const reply = lastChange.then(() => request(`api/${path}`, options));
  lastChange = reply.catch(() => {});
  return reply;
}

async function request(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("lira label has stopped. Every saved answer is safe: run the same command again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
