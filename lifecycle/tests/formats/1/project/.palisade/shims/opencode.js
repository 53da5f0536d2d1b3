// Written by `palisade vendor`, which replaces any changes.
import { spawnSync } from "node:child_process";

const HOOK = ["palisade","guard","hook"];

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

/** @param {{directory?: string}} context */
export const Palisade = async ({ directory }) => ({
  /** @type {(call: {tool: string, callID: string}, request: {args: object}) => Promise<void>} */
  "tool.execute.before": async (call, request) => {
    const fields = { cwd: directory, tool_name: call.tool, tool_input: request.args, tool_use_id: call.callID };
    const answer = ask("opencode", "PreToolUse", fields);
    if (answer.decision === "block") throw new Error(answer.reason);
  },
  /** @type {(call: object, result: {output?: string, content?: unknown}) => Promise<void>} */
  "tool.execute.after": async (_call, result) => {
    // An MCP tool's result has `content` in place of `output`.
    const field = typeof result.output === "string" ? "output" : "content";
    const answer = ask("opencode", "PostToolUse", { cwd: directory, tool_response: result[field] });
    if (answer.decision === "block") throw new Error(answer.reason);
    if (answer.output !== undefined) result[field] = answer.output;
  },
});
