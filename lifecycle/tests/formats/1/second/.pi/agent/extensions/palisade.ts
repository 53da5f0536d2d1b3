// Written by `palisade guard install`, which replaces any changes.
import { spawnSync } from "node:child_process";

const HOOK = ["/mnt/sample/home/second/.palisade/bin/palisade","guard","hook"];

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

/** @param {{on: (event: string, handler: (event: any, context: any) => unknown) => void}} pi */
export default function palisade(pi) {
  pi.on("tool_call", (event, context) => {
    const call = { tool_name: event.toolName, tool_input: event.input, tool_use_id: event.toolCallId };
    const answer = ask("pi", "PreToolUse", { cwd: context?.cwd ?? process.cwd(), ...call });
    return answer.decision === "block" ? { block: true, reason: answer.reason } : undefined;
  });
  pi.on("tool_result", (event, context) => {
    const answer = ask("pi", "PostToolUse", { cwd: context?.cwd ?? process.cwd(), tool_response: event.content });
    if (answer.decision === "block") return { content: [{ type: "text", text: answer.reason }] };
    return answer.output === undefined ? undefined : { content: answer.output };
  });
}
