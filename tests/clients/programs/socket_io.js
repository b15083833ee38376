// Usage: socket_io.js port journal
// One server broadcasts numbers until the input closes. Each is printed once the client of another
// server has acknowledged it, and that client writes all that it hears to the journal.
import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { createAdapter } from "@socket.io/redis-adapter";
import { createClient } from "redis";
import { Server } from "socket.io";
import { io } from "socket.io-client";

const AT_ONCE = 4;
const WAIT_MS = 60_000;
const [port, journal] = process.argv.slice(2);

// With no listener for errors, any error ends the process.
async function startServer() {
  const publisher = await createClient({ url: `redis://127.0.0.1:${port}` }).connect();
  const subscriber = await publisher.duplicate().connect();
  const server = new Server(createServer(), { adapter: createAdapter(publisher, subscriber) });
  await once(server.httpServer.listen(0, "127.0.0.1"), "listening");
  await subscriber.ping(); // It follows the adapter's subscriptions.
  return server;
}

const [sender, relay] = await Promise.all([startServer(), startServer()]);
const client = io(`http://127.0.0.1:${relay.httpServer.address().port}`);
client.on("number", (number, acknowledge) => {
  appendFileSync(journal, `${number}\n`);
  acknowledge(number);
});
await new Promise((connected) => client.on("connect", connected));

process.stdin.resume();
for (let next = 0; !process.stdin.readableEnded; ) {
  const broadcast = () => sender.timeout(WAIT_MS).emitWithAck("number", next++);
  for (const numbers of await Promise.all(Array.from({ length: AT_ONCE }, broadcast))) {
    console.log(numbers.join("\n"));
  }
}
process.exit();
