// BullMQ's part of job_queues.py. It reads a count, runs that many jobs, and prints a line.
import { createInterface } from "node:readline";
import { Queue, Worker } from "bullmq";

const [port, concurrency, producers] = process.argv.slice(1).map(Number);
const options = { connection: { host: "127.0.0.1", port } };
const queues = Array.from({ length: producers }, () => new Queue("bench", options));
let unfinished = 0;

new Worker("bench", async () => {}, { ...options, concurrency }).on("completed", () => {
  if (--unfinished === 0) console.log("done");
});

for await (const line of createInterface({ input: process.stdin })) {
  let unsent = (unfinished = Number(line));
  const produce = async (queue) => {
    while (unsent-- > 0) await queue.add("nothing", {});
  };
  await Promise.all(queues.map(produce));
}
