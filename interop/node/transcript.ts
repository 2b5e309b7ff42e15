// Prints what a client gets from the server. See interop/README.md.

import { once } from "node:events";

export const port = Number(process.argv[2]);
export const token = String(process.argv[3]);

export async function step(name: string, call: () => Promise<unknown>): Promise<void> {
  console.log(`${name}: ${await call().then(spell, (error: unknown) => `error ${error}`)}`);
}

export async function awaitUpdate(): Promise<void> {
  console.log("waiting: for the update");
  await once(process.stdin, "data");
  process.stdin.destroy();
}

function spell(reply: unknown): string {
  if (Array.isArray(reply)) {
    return reply.map(spell).join(" | ");
  }
  if (reply !== null && typeof reply === "object") {
    const fields = Object.entries(reply).map(([field, value]) => `${field}=${value}`);
    return spell(fields.sort());
  }
  return String(reply ?? "nil");
}
