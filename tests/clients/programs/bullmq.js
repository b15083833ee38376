// Usage: bullmq.js <delayed | flow | load> port [journal]
// A flow's last child stays busy until the input closes. The load is that of producer.py.
import assert from "node:assert/strict";
import { appendFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { FlowProducer, Queue, QueueEvents, Worker } from "bullmq";

const AT_ONCE = 4;
const [task, port, journal] = process.argv.slice(2);
const options = { connection: { host: "127.0.0.1", port: Number(port) } };

async function eventsOf(queueName) {
  const events = new QueueEvents(queueName, options);
  await events.waitUntilReady();
  return events;
}

async function delayed() {
  const queue = new Queue("mail", options);
  const events = await eventsOf("mail");
  const send = async (job) => {
    assert.ok(job.name !== "flaky" || job.attemptsMade > 0);
    return Date.now() - job.timestamp;
  };
  new Worker("mail", send, options);

  const delays = Array.from({ length: 20 }, (_, number) => 400 - number * 20);
  const jobs = await queue.addBulk(delays.map((delay) => ({ name: "later", opts: { delay } })));
  const flaky = await queue.add("flaky", {}, { attempts: 2, backoff: 50 });
  const far = await queue.add("far", {}, { delay: 3_600_000 });
  for (const [index, job] of jobs.entries()) {
    assert.ok((await job.waitUntilFinished(events)) >= delays[index]);
  }
  assert.ok((await flaky.waitUntilFinished(events)) >= 50);
  assert.equal(await far.getState(), "delayed");
  assert.equal((await queue.getWorkers()).length, 1);
  console.log(JSON.stringify(await queue.getJobCounts("completed", "delayed", "failed")));
}

async function flow() {
  const events = await eventsOf("totals");
  const add = async (job) => Object.values(await job.getChildrenValues()).reduce((a, b) => a + b);
  const square = async (job) => {
    if (job.name === "last") {
      console.log(JSON.stringify("busy"));
      await text(process.stdin);
    }
    return job.data.number ** 2;
  };
  new Worker("totals", add, options);
  new Worker("squares", square, options);

  const children = Array.from({ length: 50 }, (_, number) => ({
    name: number === 49 ? "last" : "square",
    queueName: "squares",
    data: { number },
  }));
  const tree = await new FlowProducer(options).add({ name: "sum", queueName: "totals", children });
  console.log(JSON.stringify(await tree.job.waitUntilFinished(events)));
}

async function load() {
  const queue = new Queue("numbers", options);
  const events = await eventsOf("numbers");
  const record = async (job) => {
    appendFileSync(journal, `${job.data.number}\n`);
    return job.data.number;
  };
  for (const part of [queue, events, new Worker("numbers", record, options)]) {
    part.on("error", console.error);
  }

  process.stdin.resume();
  for (let next = 0; !process.stdin.readableEnded; ) {
    const run = async () => (await queue.add("n", { number: next++ })).waitUntilFinished(events);
    console.log((await Promise.all(Array.from({ length: AT_ONCE }, run))).join("\n"));
  }
}

await { delayed, flow, load }[task]();
process.exit();
