// BullMQ without kept jobs. Being JavaScript, it also holds its twin of workload.py and child.py.
import { openSync, writeSync } from "node:fs";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

const job = JSON.parse(process.env.BENCHMARK_JOB);
const { Queue, Worker } = createRequire(`${job.environment}/`)("bullmq");
const { hostname: host, port } = new URL(job.url);
const connection = { host, port: Number(port) };
const marks = openSync(job.marks, "a");

const now = () => job.event.sent + Number(process.hrtime.bigint() / 1000n);
const mark = (count, sent = 0) => writeSync(marks, `[${count},${now()},${sent}]\n`);

function work() {
  let handled = 0;
  const trivial = async ({ data }) => {
    if (++handled % job.mark_every === 0) mark(handled, data.sent);
  };
  const waiting = (each) => sleep(job.wait_seconds * 1000).then(() => trivial(each));
  new Worker("events", job.work === "wait" ? waiting : trivial, {
    connection,
    concurrency: job.work === "latency" ? 1 : job.at_once,
    removeOnComplete: { count: 0 },
  });
}

async function produce() {
  // Its log of job events can't be turned off, only kept short.
  const queue = new Queue("events", { connection, streams: { events: { maxLen: 100 } } });
  const add = (data) => queue.add("thank", data);
  const addBulk = (count) => queue.addBulk(Array(count).fill({ name: "thank", data: job.event }));

  async function timed(step, size) {
    let published = 0;
    for (const seconds of [job.warm_up_seconds, job.seconds]) {
      const deadline = performance.now() + seconds * 1000;
      const repeat = async () => {
        for (; performance.now() < deadline; published += size) await step();
      };
      await Promise.all(Array.from({ length: job.tasks }, repeat));
      mark(published);
    }
  }

  const jobs = {
    async fill() {
      for (let left = job.count; left > 0; left -= job.batch) {
        await addBulk(Math.min(left, job.batch));
      }
    },
    async trickle() {
      for (let n = 0; n < job.warm_up; n++) await add(job.event);
      await sleep(job.rest_seconds * 1000);
      for (let n = 0; n < job.count; n++) {
        await add({ ...job.event, sent: now() });
        await sleep(job.gap_seconds * 1000);
      }
    },
    publish: () => timed(() => add(job.event), 1),
    apublish: () => jobs.publish(),
    publish_many: () => timed(() => addBulk(job.batch), job.batch),
  };
  await queue.waitUntilReady();
  await jobs[job.do]();
  await queue.close();
}

await (job.do === "work" ? work() : produce());
