// Written by `palisade guard install`, which replaces any changes.
import { spawnSync } from "node:child_process";

const HOOK = [];

/**
 * The guard's answer about one call. Whatever goes wrong, it is a refusal.
 * @param {string} agent
 * @param {"PreToolUse" | "PostToolUse"} event
 * @param {object} fields
 * @returns {{decision?: string, reason?: string, output?: any}}
 */
function ask(agent, event, fields) {
  try {
    const input = JSON.stringify({ shim: agent, hook_event_name: event, ...fields });
    const done = spawnSync(HOOK[0], HOOK.slice(1), { input, encoding: "utf8", timeout: 30000, maxBuffer: Infinity });
    if (done.status !== 0) throw new Error(done.stderr || done.error || done.signal || done.status);
    return JSON.parse(done.stdout || "{}");
  } catch (error) {
    return { decision: "block", reason: `The Palisade guard refused or failed; see palisade doctor. ${error}` };
  }
}
