// Stands in for d3-interpolate in the bundle. Our scales give only numbers, and the interpolators
// of colours, dates and text would take a tenth of the bundle's budget.

export const interpolateNumber = (from, to) => (share) => from * (1 - share) + to * share;

// d3-scale imports these too. It calls the last two only for scales that we do not use.
export const interpolate = interpolateNumber;
export const interpolateRound = undefined;
export const piecewise = undefined;
