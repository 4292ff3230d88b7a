// Plays the scenarios on standard input with the TypeScript library, and prints what came of each.

import { json } from "node:stream/consumers";
import { Client, NothingHappened } from "homeward-client";

async function play({ urls, tenant, calls, patience = 60, lease = 3600, rerun = false }) {
  const client = new Client({ routers: urls, tenant, token: async () => "secret\n", patienceMs: patience * 1000 });
  const known = new Map();
  const outcomes = [];
  let runs = 0;

  async function work(conduct) {
    runs += 1;
    if (conduct === "does nothing") throw new NothingHappened();
    if (conduct === "nests") await call("run_once", ["inner", "", "does nothing"]);
    if (conduct === "breaks") throw Object.assign(new Error(), { name: "Broken" });
    if (conduct === "outlasts two renewals") await fetch(`${urls[0]}/two-renewals`);
    return { run: runs, text: "é" };
  }

  async function call(name, args) {
    if (name === "store") return known.get("$error").store(known.get("$error").value);
    if (name === "run_once") {
      const options = { leaseMs: lease * 1000, rerunAfterSilence: rerun };
      return client.runOnce("payout", args[0], args[1], () => work(args[2]), options);
    }
    if (name !== "list_orders") return client[name.replace(/_(.)/g, (_, letter) => letter.toUpperCase())](...args);
    const orders = [];
    for await (const order of client.listOrders(args[0])) orders.push(order);
    return orders;
  }

  for (const [name, args] of calls) {
    try {
      const outcome = await call(
        name,
        args.map((arg) => known.get(arg) ?? arg),
      );
      known.set("$last", outcome);
      if (name === "create_order") known.set("$id", outcome.order.id);
      outcomes.push(outcome);
    } catch (error) {
      known.set("$error", error);
      outcomes.push({ error: error.name, message: error.message, ...error });
    }
  }
  return { outcomes, runs };
}

const results = [];
for (const scenario of await json(process.stdin)) results.push(await play(scenario));
console.log(JSON.stringify(results));
