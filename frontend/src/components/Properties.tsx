export type Property = [name: string, value: string | null];

/** Names and values in two columns. Those without a value are left out. */
export function Properties({ of }: { of: Property[] }) {
  return (
    <dl class="properties">
      {of
        .filter(([, value]) => value !== null)
        .map(([name, value]) => (
          <div key={name}>
            <dt title={name}>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
