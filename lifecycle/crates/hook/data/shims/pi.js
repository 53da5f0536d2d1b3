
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
