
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
