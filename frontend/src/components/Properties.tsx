export type Property = [name: string, value: string | null];

/** A list of names and values in two columns. A name without a value is left out. */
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
